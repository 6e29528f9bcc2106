"""The server as a service manager sees it: notifications, exit statuses, keys and the log."""

import contextlib
import json
import os
import signal
import socket
import subprocess
from dataclasses import dataclass

import openai
import pytest
from rank_processes import on_ranks, pids_of
from serving import (
    BINARY,
    GLM52,
    LLAMA,
    PATIENCE_SECONDS,
    StartError,
    generate,
    random_prompt,
    serve,
    wait_until,
)


@dataclass
class Manager:
    inbox: socket.socket

    def until(self, start):
        """The messages up to the first that starts so."""
        messages = []
        while not (messages and messages[-1].startswith(start)):
            messages.append(self.inbox.recv(4096).decode())
        return messages


@pytest.fixture
def manager(monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as inbox:
        inbox.bind("")  # an abstract name, which the kernel chooses
        inbox.settimeout(PATIENCE_SECONDS)
        monkeypatch.setenv("NOTIFY_SOCKET", "@" + inbox.getsockname()[1:].decode())
        monkeypatch.setenv("WATCHDOG_USEC", "400000")
        monkeypatch.delenv("WATCHDOG_PID", raising=False)
        yield Manager(inbox)


def health(address):
    with contextlib.closing(socket.create_connection(address)) as connection:
        connection.sendall(b"GET /health HTTP/1.0\r\n\r\n")
        head, body = connection.makefile("rb").read().split(b"\r\n\r\n")
    return int(head.split()[1]), json.loads(body)


def address_of(server):
    return "127.0.0.1", int(server.url.rpartition(":")[2])


def test_a_manager_hears_of_loading_readiness_life_and_stopping(manager):
    with serve(LLAMA) as server:
        loading = manager.until("READY=1")
        assert loading[0].startswith("STATUS=")
        assert loading[1].startswith("EXTEND_TIMEOUT_USEC=")
        assert manager.until("STATUS=")[-1].startswith(f"STATUS=serving on {server.url}")
        manager.until("WATCHDOG=1")
        server.process.terminate()
        manager.until("STOPPING=1")
        manager.until("EXTEND_TIMEOUT_USEC=")
        assert server.process.wait() == 0


def test_a_long_step_fails_health_and_starves_the_watchdog_until_it_ends(manager):
    flags = ["--step-timeout", "0.001", "--max-num-batched-tokens", "2048"]
    with serve(GLM52, *flags, "--kv-cache-tokens", "200000") as server:
        manager.until("READY=1")
        with server.open_stream(random_prompt(1, 190_000), 1):
            manager.until("STATUS=stalled")
            wait_until(lambda: health(address_of(server)) == (503, {"status": "stalled"}))
        assert "WATCHDOG=1" not in manager.until("STATUS=serving")
        manager.until("WATCHDOG=1")
        wait_until(lambda: health(address_of(server))[0] == 200)


def test_health_gives_the_phase_while_a_download_waits(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        silent_hub.settimeout(PATIENCE_SECONDS)
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{silent_hub.getsockname()[1]}",
            "HF_HOME": tmp_path,
        }
        command = [BINARY, "serve", "owner/repo", "--port", str(address[1])]
        with subprocess.Popen(command, env=os.environ | hub, cwd=tmp_path) as process:
            try:
                with silent_hub.accept()[0]:
                    loading = {"status": "loading", "phase": "opening the model", "progress": None}
                    assert health(address) == (503, loading)
            finally:
                process.kill()


def test_only_a_failure_that_a_restart_may_cure_asks_for_one(manager, monkeypatch, tmp_path):
    with pytest.raises(StartError) as bad_file, serve(tmp_path / "absent\nREADY=1.gguf"):
        pass
    assert bad_file.value.status == 1
    assert "absent READY=1.gguf" in manager.until(f"STATUS={tmp_path}")[-1]

    with socket.socket() as closed_hub:
        closed_hub.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{closed_hub.getsockname()[1]}")
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        command = [BINARY, "serve", "owner/repo", "--port", "0"]
        at_a_shell = {k: v for k, v in os.environ.items() if k != "NOTIFY_SOCKET"}
        with subprocess.Popen(command) as managed, subprocess.Popen(command, env=at_a_shell) as own:
            assert (managed.wait(), own.wait()) == (75, 1)


def test_a_lost_rank_asks_for_a_restart_and_one_that_cannot_load_does_not(manager, tmp_path):
    with serve(LLAMA, *on_ranks(2)) as server:
        manager.until("READY=1")
        os.kill(pids_of(server)[1], signal.SIGKILL)
        manager.until("STATUS=rank 1")
        assert server.process.wait() == 75
    with pytest.raises(StartError) as bad_file, serve(tmp_path / "absent.gguf", *on_ranks(2)):
        pass
    assert bad_file.value.status == 1


def test_a_stream_that_began_before_sigterm_ends_in_full():
    with serve(GLM52, "--shutdown-timeout", str(PATIENCE_SECONDS)) as server:
        with server.open_stream([1, 2, 3], 500) as stream:
            server.process.terminate()
            assert b'"finish_reason":"length"' in stream.read()
        assert server.process.wait() == 0


def test_a_stream_that_outlasts_the_drain_is_told_and_the_cache_is_saved(tmp_path):
    flags = ["--shutdown-timeout", "0.1", "--kv-cache-dir", str(tmp_path)]
    prompt = random_prompt(1, 300)
    with serve(GLM52, *flags) as server:
        with server.open_stream(prompt, 500_000) as stream:
            assert any(line.startswith(b"data: ") for line in stream)
            server.process.terminate()
            assert b'"code":"shutting_down"' in stream.read()
        assert server.process.wait() == 0
    with serve(GLM52, *flags) as server:
        assert generate(server, prompt, 1).cached == len(prompt) - 1


@pytest.mark.parametrize("source", ["flag", "file", "environment"])
def test_the_key_comes_from_any_source_and_no_secret_reaches_the_log(source, tmp_path, monkeypatch):
    file = tmp_path / "key"
    file.write_text("hush-key\r\n")
    monkeypatch.setenv("TACIT_API_KEY", "hush-key" if source == "environment" else "hush-other")
    flags = {"flag": ["--api-key", "hush-key"], "file": ["--api-key-file", str(file)]}
    with serve(LLAMA, *flags.get(source, [])) as server:
        request = {"model": "", "prompt": "hush-prompt", "extra_body": {"ignore_eos": True}}
        with pytest.raises(openai.AuthenticationError):
            server.client.with_options(api_key="hush-other").completions.create(**request)
        client = server.client.with_options(api_key="hush-key")
        with pytest.raises(openai.BadRequestError, match="hush-type"):
            client.completions.create(
                model="", prompt="a", extra_body={"guided_json": {"type": "hush-type"}}
            )
        reply = client.completions.create(**request)
        log = server.log.read_text()
    assert "hush" not in log
    (line,) = (line for line in log.splitlines() if reply.id in line)
    assert "16 generated, the first after" in line


@pytest.mark.parametrize("source", ["flag", "file", "environment"])
def test_any_source_may_give_several_keys(source, tmp_path, monkeypatch):
    keys = ["[a,b]", "c d"]
    file = tmp_path / "keys"
    file.write_text("\r\n\n".join(keys))
    if source == "environment":
        monkeypatch.setenv("TACIT_API_KEY", "\n".join(keys))
    flags = {"flag": [f"--api-key={key}" for key in keys], "file": [f"--api-key-file={file}"]}
    with serve(LLAMA, *flags.get(source, [])) as server:
        for key in keys:
            assert server.client.with_options(api_key=key).models.list().data
        with pytest.raises(openai.AuthenticationError):
            server.client.with_options(api_key="c").models.list()


@pytest.mark.parametrize("key", ["", " \n", "hush\thush"])
def test_a_key_that_is_empty_or_has_a_control_character_stops_start_up(key, monkeypatch):
    monkeypatch.setenv("TACIT_API_KEY", key)
    with pytest.raises(StartError, match="TACIT_API_KEY") as failure, serve(LLAMA):
        pass
    assert "hush" not in failure.value.log


@pytest.mark.parametrize(
    ("flags", "warns"),
    [([], False), (["--host", "0.0.0.0"], True), (["--host", "0.0.0.0", "--api-key", "k"], False)],
)
def test_a_server_that_is_exposed_without_a_key_warns(flags, warns, tmp_path):
    with pytest.raises(StartError) as failure, serve(tmp_path / "absent.gguf", *flags):
        pass
    assert ("there is no API key" in failure.value.log) == warns


def test_origins_and_hosts_are_allowed_by_flags():
    origins = ["--allowed-origins", '["http://a.example", "http://b.example"]']
    hosts = ["--allowed-hosts", "c.example,d.example", "--allowed-hosts", "e.example"]
    cases = [
        ({"Origin": "http://b.example"}, 200),
        ({"Origin": "http://c.example"}, 403),
        ({"Host": "d.example"}, 200),
        ({"Host": "e.example"}, 200),
        ({"Host": "a.example"}, 403),
    ]
    with serve(LLAMA, *origins, *hosts) as server:
        for headers, status in cases:
            with server.connect() as connection:
                connection.request("GET", "/v1/models", headers=headers)
                assert connection.getresponse().status == status, headers
