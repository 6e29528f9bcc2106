"""Finds and watches the processes of a server that has several ranks."""

import json
import re
import shutil
import threading
from collections.abc import Callable
from pathlib import Path

import pytest
from serving import PATIENCE_SECONDS, Server, random_prompt, wait_until

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe"]
needs_mpirun = pytest.mark.skipif(not shutil.which("mpirun"), reason="there is no mpirun")


def on_ranks(count: int) -> list[str]:
    return ["--tensor-parallel-size", str(count)]


def pids_of(server: Server) -> list[int]:
    """In the order of the ranks."""
    lines = re.findall(r"info rank \d+ \(pid (\d+)", server.log.read_text())
    return [int(pid) for pid in lines]


def status_of(pid: int) -> list[str]:
    """The fields of /proc/PID/stat from the state on, or none if the process has gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return []


def wait_until_gone(pids: list[int]) -> None:
    assert pids
    wait_until(lambda: all(status_of(pid)[:1] in ([], ["Z"]) for pid in pids))


def errors_in(log: str) -> list[str]:
    return re.findall(r"^[\d:.]+ error (.*)", log, re.MULTILINE)


def error_of_a_stream(server: Server, mishap: Callable[[], object]) -> str:
    """What the client of a long reply is told when `mishap` strikes in the middle of it."""
    with server.open_stream(random_prompt(1, 10), 50_000) as stream:
        assert stream.readline().startswith(b"data: ")
        striker = threading.Thread(target=mishap)
        striker.start()
        errors = [line for line in stream if line.startswith(b'data: {"error"')]
        striker.join(PATIENCE_SECONDS)
    (error,) = errors
    return str(json.loads(error.removeprefix(b"data: "))["error"]["message"])
