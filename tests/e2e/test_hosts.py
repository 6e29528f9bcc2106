"""Two hosts serve one model over TCP. They are namespaces, joined only to each other."""

import contextlib
import ctypes
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from rank_processes import (
    MPIRUN,
    error_of_a_stream,
    errors_in,
    needs_mpirun,
    pids_of,
    wait_until_gone,
)
from serving import GLM52, PATIENCE_SECONDS, assert_matches_golden, serve

pytestmark = needs_mpirun

ADDRESSES = {"near": "10.77.0.1", "far": "10.77.0.2"}


class Host:
    def __init__(self, stack, name):
        script = f"echo {name} > /proc/sys/kernel/hostname && ip link set lo up && echo up && cat"
        command = ["unshare", "--net", "--uts", "sh", "-c", script]
        holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        stack.enter_context(holder)
        if holder.stdout.readline() != b"up\n":
            raise OSError("unshare failed")
        self.pid = holder.pid
        self.enter = ["nsenter", "--target", str(self.pid), "--net", "--uts"]

    def ip(self, words):
        command = [*self.enter, "ip", *words.split()]
        return subprocess.run(command, check=True, capture_output=True).stdout

    def received_bytes(self):
        return json.loads(self.ip("-json -stats link show cable"))[0]["stats64"]["rx"]["bytes"]


@contextlib.contextmanager
def on_the_network_of(host):
    """Moves this thread there, so that its clients reach the host's loopback address."""

    def join(namespace):
        if ctypes.CDLL(None).setns(namespace.fileno(), 0) != 0:
            raise OSError("setns failed")

    home, there = Path("/proc/thread-self/ns/net"), Path(f"/proc/{host.pid}/ns/net")
    with home.open() as way_back, there.open() as way_in:
        join(way_in)
        try:
            yield
        finally:
            join(way_back)


@pytest.fixture
def hosts():
    with contextlib.ExitStack() as stack:
        try:
            near, far = (Host(stack, name) for name in ADDRESSES)
            near.ip(f"link add name cable type veth peer name cable netns {far.pid}")
            stack.enter_context(on_the_network_of(near))
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"network namespaces are not available: {error}")
        for host, address in zip((near, far), ADDRESSES.values(), strict=True):
            host.ip(f"address add {address}/24 dev cable")
            host.ip("link set cable up")
        yield near, far


@pytest.fixture
def server(hosts, tmp_path):
    """Ranks 0 and 1 are near, and rank 2 is far."""
    near, far = hosts
    in_place_of_ssh = tmp_path / "remote-shell"
    in_place_of_ssh.write_text(f'#!/bin/sh\nshift\nexec {" ".join(far.enter)} sh -c "$*"\n')
    in_place_of_ssh.chmod(0o755)
    launcher = [*near.enter, "env", f"TMPDIR={tmp_path}", *MPIRUN, "-n", "3"]
    launcher += ["--host", "{near}:2,{far}:1".format(**ADDRESSES)]
    launcher += ["--mca", "plm_rsh_agent", str(in_place_of_ssh)]
    with serve(
        GLM52, "--dtype", "float32", "--enable-expert-parallel", launcher=launcher
    ) as running:
        pids = pids_of(running)
        yield running
        running.process.terminate()
        running.process.wait(PATIENCE_SECONDS)
        wait_until_gone(pids)


def test_two_hosts_give_the_golden_answers(hosts, server):
    _, far = hosts
    assert f"rank 2 (pid {pids_of(server)[2]} on far)" in server.log.read_text()
    before = far.received_bytes()
    for case in json.loads((GLM52.parent / "expected.json").read_text())["cases"]:
        assert_matches_golden(server, case)
    assert far.received_bytes() - before > 100_000

    os.kill(pids_of(server)[0], signal.SIGTERM)
    assert server.process.wait(PATIENCE_SECONDS) == 0


@pytest.mark.parametrize("mishap", ["kill", "unplug"])
def test_the_loss_of_the_far_rank_is_loud(hosts, server, mishap):
    _, far = hosts
    pid = pids_of(server)[2]
    strike = {
        "kill": lambda: os.kill(pid, signal.SIGKILL),
        "unplug": lambda: far.ip("link set cable down"),
    }
    expected = f"rank 2 (pid {pid} on far) has died"
    assert expected in error_of_a_stream(server, strike[mishap])
    wait_until_gone(pids_of(server))
    far.ip("link set cable up")  # mpirun itself waits until it hears from the host
    assert server.process.wait(PATIENCE_SECONDS) != 0
    assert expected in errors_in(server.log.read_text())[0]
