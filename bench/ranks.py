#!/usr/bin/env python3
"""Show what splitting a model over ranks costs, on the same cores. Run nothing else meanwhile.

  bench/ranks.py slice.gguf

One rank with all the threads takes turns with several ranks that divide them, with and without
expert parallelism. Each figure is the median of the rounds, and a ratio is taken within a round.
"""

import argparse
import statistics
from typing import Any

from engines import first_json, output_of
from load import TACIT

SPEEDS = {"prefill": "prefill_tokens_per_s", "decode": "decode_tokens_per_s"}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--threads", type=int, default=2, help="in all")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tacit", default=str(TACIT), help="the program")
    options = parser.parse_args()

    def bench(flags: str) -> Any:
        words = f"-p 512 -n 32 -r 3 --json --device cpu --speculative off {flags}".split()
        return first_json(output_of([options.tacit, "bench", options.model, *words]))

    each = max(1, options.threads // options.ranks)
    split = f"--tensor-parallel-size {options.ranks} --threads {each}"
    layouts = {
        "one rank": f"--threads {options.threads}",
        "tensor parallel": split,
        "expert parallel": f"{split} --enable-expert-parallel",
    }
    rounds = [
        {name: bench(flags) for name, flags in layouts.items()} for _ in range(options.rounds)
    ]

    for name in layouts:
        print(name)
        for work, key in SPEEDS.items():
            speed = statistics.median(one[name][key] for one in rounds)
            ratios = sorted(one[name][key] / one["one rank"][key] for one in rounds)
            print(
                f"  {work}: {speed:.1f} tokens/s, {statistics.median(ratios):.0%} of one rank's "
                f"({ratios[0]:.0%} to {ratios[-1]:.0%})"
            )
        whole = rounds[-1]["one rank"]["peak_resident_bytes"]
        peaks = rounds[-1][name]["rank_peak_resident_bytes"]
        shares = (f"{peak / 1e9:.2f} GB ({peak / whole:.0%})" for peak in peaks)
        print(f"  peak resident memory: {', '.join(shares)}")


if __name__ == "__main__":
    main()
