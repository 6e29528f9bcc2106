"""The server's log is not read, or its terminal hangs up."""

import contextlib
import http.client
import re
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

from serving import BINARY, GLM52, LLAMA, PATIENCE_SECONDS, serve


@contextlib.contextmanager
def serve_with_a_full_log() -> Iterator[subprocess.Popen[str]]:
    command = [str(BINARY), "serve", str(LLAMA), "--port", "0", "--threads", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            line = next(line for line in process.stderr if "listening on" in line)
            address = line.split("http://")[1].strip()
            connection = http.client.HTTPConnection(address, timeout=PATIENCE_SECONDS)
            with contextlib.closing(connection):
                for _ in range(8000):  # more than the pipe and the memory hold
                    connection.request("GET", "/" + "x" * 200)
                    response = connection.getresponse()
                    response.read()
                    assert response.status == 404
            yield process
        finally:
            process.kill()


def test_a_log_that_nobody_reads_stops_nothing() -> None:
    with serve_with_a_full_log() as process:
        process.terminate()
        assert process.wait(PATIENCE_SECONDS) == 0


def test_a_late_reader_is_told_what_was_dropped() -> None:
    with serve_with_a_full_log() as process:
        assert process.stderr
        assert any(re.match(r"\d+ lines were dropped", line) for line in process.stderr)


def test_sighup_drains_however_often_it_comes() -> None:
    with serve(GLM52, "--threads", "1", "--shutdown-timeout", "300") as server:
        with server.open_stream([1, 2, 3], 300) as response:
            server.process.send_signal(signal.SIGHUP)
            response.readline()
            server.process.send_signal(signal.SIGHUP)
            assert b'"finish_reason":"length"' in response.read()
        assert server.process.wait(PATIENCE_SECONDS) == 0


def test_nohup_is_respected() -> None:
    with serve(LLAMA, "--threads", "1", launcher=["nohup"]) as server:
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        ignored = int(re.findall(r"SigIgn:\s*(\w+)", status)[0], 16)
        assert ignored >> (signal.SIGHUP - 1) & 1
