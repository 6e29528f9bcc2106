#!/usr/bin/env python3
"""Compare tacit with ik_llama.cpp and with the machine's ceilings. Run nothing else meanwhile.

  bench/compare.py slice.gguf --peer PATH/TO/ik_llama.cpp/build/bin
  bench/compare.py slice.gguf --peer ... --rows served --cgroup FOLDER --memory 4 6.5

If the model does not exist, the GLM-5 slice is written there, which needs gguf and numpy. The
peer's llama-batched-bench feeds id 0 to every stream, so that all meet the same experts: build it
with random ids in their place.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from chart import draw_ratios, draw_speeds
from engines import DECODE_TOKENS, Peer, Tacit, first_json, output_of
from http_load import BenchmarkError, plain_tokens, tokens_of
from served import Request, capped, serve_once

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent / "build"
DEPTH = 16384
GROUPS = ["prefill", "decode", "streams", "served", "depth", "start", "memory"]

# The least work that a token takes on the slice. The last layer's feed-forward is skipped for
# prompt tokens, as the peer skips it.
SLICE_BYTES = 6_828_000_000
PREFILL_MULTIPLY_ADDS = 1.72e9
DENSE_BYTES, EXPERT_BYTES, EXPERTS, EXPERTS_USED = 913e6, 91.2e6, 64, 8


@dataclass
class Sample:
    """One round of one row. `ratio` is above 1 where tacit is better."""

    ours: float
    theirs: float
    ratio: float
    share: float | None = None  # of the ceiling: past RAM, the disk's rate for the misses
    hit_rate: float | None = None  # of the experts in RAM


def decode_bytes(streams: int) -> float:
    """A token's share of a step that reads each expert once, under even routing."""
    experts = EXPERTS * (1 - (1 - EXPERTS_USED / EXPERTS) ** streams)
    return (DENSE_BYTES + experts * EXPERT_BYTES) / streams


class Comparison:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.tacit = Tacit(options.tacit.resolve(), options.model, options.threads, options.isa)
        self.peer = Peer(options.peer.resolve(), options.model, options.threads, options.mainline)
        self.samples: dict[str, list[Sample]] = defaultdict(list)

    def record(self, row: str, sample: Sample) -> None:
        self.samples[row].append(sample)
        print(f"{row}: {json.dumps(asdict(sample))}", file=sys.stderr, flush=True)

    def ceiling(self, kind: str, work: float) -> float | None:
        """In tokens a second. The work is known only for the slice."""
        is_slice = abs(self.options.model.stat().st_size / SLICE_BYTES - 1) < 0.01
        if not is_slice or self.options.isa:
            return None
        command = [str(self.options.roofline.resolve()), str(self.options.threads)]
        return float(first_json(output_of(command))[kind]) * 1e9 / work

    def speed(
        self, row: str, measure: Callable[[Tacit | Peer], float], kind: str, work: float
    ) -> None:
        ceiling = self.ceiling(kind, work)
        ours, theirs = measure(self.tacit), measure(self.peer)
        self.record(row, Sample(ours, theirs, ours / theirs, ours / ceiling if ceiling else None))

    def prefill(self) -> None:
        row = "Prefill, 512 tokens"
        self.speed(row, lambda side: side.prefill(), "int8_gmac_per_s", PREFILL_MULTIPLY_ADDS)

    def decode(self, streams: int = 1) -> None:
        row = f"Decode, {streams} stream{'s' * (streams > 1)}"
        self.speed(row, lambda side: side.decode(streams), "read_gb_per_s", decode_bytes(streams))

    def streams(self) -> None:
        for streams in self.options.streams:
            self.decode(streams)

    def request(self) -> Request:
        """Real text, or else random ids. Each round has its own."""
        options, draw = self.options, random.Random()
        sampling = {"temperature": 0.8, "top_k": 40, "top_p": 1, "min_p": 0, "cache_prompt": True}
        if options.text:
            ids = tokens_of(options.text.read_text(), options.tacit, options.model)
            first = draw.randrange(len(ids) - options.prompt)
            return Request(ids[first : first + options.prompt], options.reply, sampling)
        alphabet = plain_tokens(options.tacit, options.model)
        bias = {"logit_bias": {str(token): 100 for token in alphabet}}
        return Request(draw.choices(alphabet, k=options.prompt), options.reply, sampling | bias)

    def share_of_disk(self, misses_a_second: float) -> float:
        """Of the best rate that two trials give, since a virtual disk has a cache of its own."""
        plans = (self.tacit.plan_past_memory() for _ in range(2))
        plan = max(plans, key=lambda one: one["disk_bytes_per_s"])
        expert_bytes = plan["expert_bytes"] / sum(
            tier["experts"] for tier in plan["placement"].values()
        )
        return float(misses_a_second * expert_bytes / plan["disk_bytes_per_s"])

    def served(self) -> None:
        options, request = self.options, self.request()
        for gigabytes in options.memory or [0]:
            results = []
            for side in (self.tacit, self.peer):
                command = side.server(options.prompt, gigabytes > 0)
                if gigabytes > 0:
                    command = capped(command, options.cgroup, int(gigabytes * 1e9), options.model)
                results.append(serve_once(command, request, side is self.tacit))
            ours, theirs = results
            where = f" in {gigabytes:g} GB" if gigabytes else ""
            prefill = Sample(ours.prefill, theirs.prefill, ours.prefill / theirs.prefill)
            decode = Sample(ours.decode, theirs.decode, ours.decode / theirs.decode)
            if counts := ours.expert_cache:
                decode.hit_rate = counts["hits"] / (counts["hits"] + counts["misses"])
                decode.share = self.share_of_disk(counts["misses"] / options.reply * ours.decode)
            self.record(f"Over HTTP{where}: prefill of {options.prompt}", prefill)
            self.record(f"Over HTTP{where}: decode", decode)

    def depth(self) -> None:
        ours = self.tacit.at_depth(DEPTH)
        shallow = self.tacit.bench(0, 4 * DECODE_TOKENS, runs=1)["decode_tokens_per_s"]
        self.record(
            "Decode after 16k, against depth 0", Sample(ours[1], shallow, ours[1] / shallow)
        )
        for name, a, b in zip(("Prefill", "Decode"), ours, self.peer.at_depth(DEPTH), strict=True):
            self.record(f"{name} after 16k tokens", Sample(a, b, a / b))

    def start(self) -> None:
        # Each starts twice. A virtual machine may have returned its free memory to the host, and
        # would otherwise time the host's page faults.
        ours, theirs = (min(side.start(), side.start()) for side in (self.tacit, self.peer))
        self.record("Start to first token, s", Sample(ours, theirs, theirs / ours))

    def memory(self) -> None:
        resident = self.tacit.bench(512, 4, runs=1)["peak_resident_bytes"] / 1e9
        size = self.options.model.stat().st_size / 1e9
        self.record("Resident GB, against the file", Sample(resident, size, resident / size))


def print_table(samples: dict[str, list[Sample]]) -> None:
    print("| Work | tacit | Peer | Ratio (range) | Of the ceiling | Hit rate | Rounds |")
    print("|---|---|---|---|---|---|---|")
    for row, runs in samples.items():
        ratios = [run.ratio for run in runs]
        shares = [run.share for run in runs if run.share]
        hit_rates = [run.hit_rate for run in runs if run.hit_rate]
        cells = [
            row,
            f"{statistics.median(run.ours for run in runs):.4g}",
            f"{statistics.median(run.theirs for run in runs):.4g}",
            f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
            f"{statistics.median(shares):.0%}" if shares else "",
            f"{statistics.median(hit_rates):.0%}" if hit_rates else "",
            str(len(runs)),
        ]
        print(f"| {' | '.join(cells)} |")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("model", type=Path, help="a GGUF file")
    add("--peer", type=Path, required=True, help="the folder of ik_llama.cpp's programs")
    add("--tacit", type=Path, default=BUILD / "tacit", help="the program")
    add("--roofline", type=Path, default=BUILD / "bench/roofline", help="built from roofline.cpp")
    add("--threads", type=int, default=2, help="for every side (default: 2)")
    add("--rounds", type=int, default=5, help="default: 5")
    add("--rows", nargs="+", choices=GROUPS, default=GROUPS, help="default: all")
    add("--isa", default="", help="force tacit's instruction set; build the peer to match")
    add("--streams", type=int, nargs="+", default=[4, 16], help="default: 4 16")
    add("--mainline", action="store_true", help="the peer is llama.cpp itself")
    add("--prompt", type=int, default=2048, help="tokens of the served prompt (default: 2048)")
    add("--reply", type=int, default=64, help="and of its reply (default: 64)")
    add("--text", type=Path, help="take that prompt from this file, in place of random ids")
    add("--memory", type=float, nargs="+", help="serve in so many GB, from a cold page cache")
    add("--cgroup", type=Path, help="an empty memory cgroup to set that limit in")
    add("--chart", type=Path, help="also draw the ratios, or with --memory the speeds, as SVG")
    options = parser.parse_args()
    if options.memory and not options.cgroup:
        parser.error("--memory needs --cgroup")
    return options


def main() -> None:
    options = parse_options()
    if not options.model.exists():
        subprocess.run([sys.executable, HERE / "make_glm5_slice.py", options.model], check=True)
    comparison = Comparison(options)
    try:
        for _ in range(options.rounds):
            for group in options.rows:
                getattr(comparison, group)()
    except (BenchmarkError, OSError) as error:
        sys.exit(f"error: {error}")
    finally:
        print_table(comparison.samples)
    if options.chart and options.memory:
        decodes = {
            size: comparison.samples[f"Over HTTP in {size:g} GB: decode"] for size in options.memory
        }
        curves = {
            name: {
                size: statistics.median(getattr(run, side) for run in runs)
                for size, runs in decodes.items()
            }
            for name, side in (("tacit", "ours"), ("ik_llama.cpp", "theirs"))
        }
        options.chart.write_text(draw_speeds(curves))
    elif options.chart:
        ratios = {
            row: [run.ratio for run in runs]
            for row, runs in comparison.samples.items()
            if "against" not in row
        }
        options.chart.write_text(draw_ratios(ratios))


if __name__ == "__main__":
    main()
