"""bench/load.py, with a tiny workload."""

import re
import subprocess
import sys

from serving import BINARY, GLM52, ROOT


def run_load(mode, flags):
    script = [sys.executable, ROOT / "bench" / "load.py", mode, GLM52, "--tacit", BINARY]
    return subprocess.check_output([*script, "--rounds=1", *flags.split()], text=True)


def test_conversations_replay_their_replies_exactly():
    sizes = "--streams=2 --turns=2 --shared-tokens=100 --user-tokens=10 --reply-tokens=5"
    report = run_load("conversations", f"--warm {sizes}")
    cached = int(re.search(r"cached tokens +(\d+)", report)[1])
    assert cached == 2 * (100 + (100 + 10 + 4))


def test_overhead_gives_a_ratio():
    report = run_load("overhead", "--streams=2 --tokens=4")
    assert float(re.search(r"serve / bench: median ([\d.]+)", report)[1]) > 0
