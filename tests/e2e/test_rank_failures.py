"""Whatever goes wrong with a rank is said once, names it, and leaves no process behind."""

import os
import re
import signal
import subprocess
import time
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
from rank_processes import (
    MPIRUN,
    error_of_a_stream,
    errors_in,
    needs_mpirun,
    on_ranks,
    pids_of,
    wait_until_gone,
)
from serving import BINARY, GLM52, LLAMA, PATIENCE_SECONDS, StartError, generate, serve

SERVE = [BINARY, "serve"]


@pytest.mark.parametrize(
    ("rank", "mishap", "cause"),
    [
        (2, signal.SIGKILL, "has died: it was killed by signal 9"),
        (1, signal.SIGTERM, "was stopped by SIGTERM"),
        (1, signal.SIGSTOP, "has frozen"),
        (0, signal.SIGSTOP, "has frozen"),
    ],
)
def test_a_lost_rank_is_named_to_streams_and_in_the_log(rank, mishap, cause):
    timeout = "3" if mishap == signal.SIGSTOP else "3600"
    with serve(GLM52, *on_ranks(3), "--rank-timeout", timeout) as server:
        pids = pids_of(server)
        expected = f"rank {rank} (pid {pids[rank]}) {cause}"
        assert expected in error_of_a_stream(server, lambda: os.kill(pids[rank], mishap))
        assert server.process.wait(PATIENCE_SECONDS) == 1
        (error,) = errors_in(server.log.read_text())
        assert expected in error
        wait_until_gone(pids)


@pytest.mark.parametrize("launcher", [[], pytest.param([*MPIRUN, "-n", "2"], marks=needs_mpirun)])
def test_an_idle_server_notices_a_death(launcher):
    with serve(LLAMA, *on_ranks(2), launcher=launcher) as server:
        pids = pids_of(server)
        os.kill(pids[1], signal.SIGKILL)
        assert server.process.wait(PATIENCE_SECONDS) != 0
        assert re.search(r"\brank 1\b", server.log.read_text().partition("listening")[2])
        wait_until_gone(pids)


def test_sigkill_takes_even_a_frozen_rank_along_and_a_restart_works():
    with serve(GLM52, *on_ranks(3)) as server, server.open_stream([1], 50_000) as stream:
        stream.readline()
        pids = pids_of(server)
        os.kill(pids[1], signal.SIGSTOP)
        server.process.kill()
        server.process.wait()
    with serve(GLM52, *on_ranks(3), port=urlsplit(server.url).port) as restarted:
        assert len(generate(restarted, [1], 4).tokens) == 4
    wait_until_gone(pids)


@pytest.mark.parametrize(
    ("stop", "ranks"), [(signal.SIGTERM, 1), (signal.SIGTERM, 3), (signal.SIGINT, 3)]
)
def test_a_stop_signal_to_the_server_or_to_all_its_ranks_is_no_failure(stop, ranks):
    with serve(LLAMA, *on_ranks(3)) as server:
        pids = pids_of(server)
        for pid in pids[:ranks]:
            with suppress(ProcessLookupError):  # the first signal may have ended this rank already
                os.kill(pid, stop)
        assert server.process.wait(PATIENCE_SECONDS) == 0
        assert errors_in(server.log.read_text()) == []
        wait_until_gone(pids)


def test_a_pause_of_all_ranks_is_no_freeze():
    with serve(LLAMA, *on_ranks(2), "--rank-timeout", "2") as server:
        for pid in pids_of(server):
            os.kill(pid, signal.SIGSTOP)
        time.sleep(3)
        for pid in pids_of(server):
            os.kill(pid, signal.SIGCONT)
        time.sleep(0.6)
        assert len(generate(server, [1], 4).tokens) == 4


@pytest.mark.parametrize(
    ("model", "flags", "cause"),
    [
        ("./absent.gguf", [], "absent.gguf"),
        (LLAMA, ["--kv-cache-tokens", str(1 << 30)], "not enough memory"),
    ],
)
def test_an_error_that_all_ranks_meet_is_said_once(model, flags, cause):
    with pytest.raises(StartError) as failure, serve(model, *on_ranks(3), *flags):
        pass
    assert failure.value.status == 1
    (error,) = errors_in(failure.value.log)
    assert re.match(rf"rank \d .*{cause}", error)


@needs_mpirun
@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ([*SERVE, "./absent.gguf"], "absent.gguf"),
        ([*SERVE, GLM52], "is not the same model"),
        ([*SERVE, LLAMA, "--dtype", "float32"], "its --dtype is float32, but rank 0's is auto"),
        ([*SERVE, LLAMA, *on_ranks(3)], "mpirun has started 2 ranks"),
        (["env", "TACIT_ISA=reference", *SERVE, LLAMA], "TACIT_ISA can force"),
    ],
)
def test_a_rank_that_differs_is_refused(second, cause):
    first = ["-n", "1", *SERVE, LLAMA, "--port", "0"]
    command = [*MPIRUN, *first, ":", "-n", "1", *second]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert result.returncode != 0
    (error,) = errors_in(result.stderr)
    assert re.match(rf"rank 1 .*{cause}", error)


def test_balancing_needs_whole_experts():
    with pytest.raises(StartError) as failure, serve(GLM52, *on_ranks(2), "--enable-eplb"):
        pass
    assert "needs --enable-expert-parallel" in failure.value.log
    assert failure.value.status == 2
