#!/usr/bin/env python3
"""Show whether a decode step depends on the size of the cache pool.

  bench/pool_size.py MODEL

Two servers with an FP8 cache, of 4k and of 500k tokens, take turns at short replies to one cached
prompt of 2k tokens. Both hold the model in memory.
"""

import argparse
import random
import statistics

from http_load import complete, plain_tokens, running_server
from load import TACIT

POOLS = (4096, 500_000)
DEPTH, REPLY_TOKENS, PAIRS = 2048, 16, 60


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="a GGUF file")
    parser.add_argument("--tacit", default=str(TACIT), help="the program")
    options = parser.parse_args()
    prompt = random.Random(0).choices(plain_tokens(options.tacit, options.model), k=DEPTH)

    def step_seconds(port: int) -> float:
        times = complete(port, prompt, REPLY_TOKENS, temperature=0).token_times
        return (times[-1] - times[0]) / (REPLY_TOKENS - 1)

    flags = "--speculative off --kv-cache-dtype fp8 --kv-cache-tokens"
    serve = [options.tacit, "serve", options.model, *flags.split()]
    small_server, large_server = (running_server([*serve, str(pool)]) for pool in POOLS)
    with small_server as small, large_server as large:
        pairs = [(step_seconds(small), step_seconds(large)) for _ in range(PAIRS)]
    for pool, seconds in zip(POOLS, zip(*pairs, strict=True), strict=True):
        print(f"pool of {pool} tokens: {1000 * statistics.median(seconds):.2f} ms a step")
    low, middle, high = statistics.quantiles(second / first for first, second in pairs)
    print(f"large / small: median {middle:.3f}, quartiles {low:.3f} to {high:.3f}")


if __name__ == "__main__":
    main()
