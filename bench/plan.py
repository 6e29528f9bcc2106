#!/usr/bin/env python3
"""Set the estimates of tacit plan against tacit bench, in turns. Run nothing else meanwhile.

bench/plan.py slice.gguf
"""

import argparse
import statistics
from typing import Any

from engines import first_json, output_of
from load import TACIT

# In the order of the plan's estimates.
WORK = {
    "decode, 1 stream": ("-p 0 -n 32", "decode_tokens_per_s"),
    "decode, 16 streams": ("-p 0 -n 8 --streams 16", "decode_tokens_per_s"),
    "prefill": ("-p 512 -n 0", "prefill_tokens_per_s"),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tacit", default=str(TACIT), help="the program")
    options = parser.parse_args()

    def run(command: str, flags: str = "") -> Any:
        words = f"--json --device cpu --speculative off {flags}".split()
        return first_json(output_of([options.tacit, command, options.model, *words]))

    ratios: dict[str, list[float]] = {name: [] for name in WORK}
    for _ in range(options.rounds):
        for index, (name, (flags, field)) in enumerate(WORK.items()):
            estimate = run("plan")["estimates"][index]["tokens_per_s"]
            ratios[name].append(estimate / run("bench", flags)[field])
    for name, values in ratios.items():
        median, least, most = statistics.median(values), min(values), max(values)
        print(f"{name}: the estimate is {median:.2f} of the speed ({least:.2f} to {most:.2f})")


if __name__ == "__main__":
    main()
