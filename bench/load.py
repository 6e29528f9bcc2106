#!/usr/bin/env python3
"""Measure tacit under load, through HTTP. Run it with nothing else on the machine.

  bench/load.py conversations MODEL --peer PATH/llama-server
  bench/load.py overhead MODEL

Each round starts its servers afresh, and the order of the two sides alternates between rounds.
"""

import argparse
import itertools
import json
import math
import random
import shlex
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from http_load import BenchmarkError, Turn, complete, plain_tokens, run_together, running_server

TACIT = Path(__file__).resolve().parents[1] / "build" / "tacit"
PEER_FLAGS = "-mla 3 -rtr -thp"

TURN_RATE = "turns a minute"
DECODE_RATE = "decode tokens/s"

Figures = dict[str, float]


@dataclass
class Script:
    """The conversations of one round, as token ids."""

    alphabet: list[int]
    shared_start: list[int]
    user_turns: list[list[list[int]]]  # [conversation][turn]
    reply_tokens: int
    edit_every: int  # such a turn takes the place of the second half of the one before; 0: none


def write_script(options: argparse.Namespace, alphabet: list[int], seed: int) -> Script:
    draw = partial(random.Random(seed).choices, alphabet)
    user_turns = [
        [draw(k=options.user_tokens) for _ in range(options.turns)] for _ in range(options.streams)
    ]
    shared_start = draw(k=options.shared_tokens)
    return Script(alphabet, shared_start, user_turns, options.reply_tokens, options.edit_every)


def converse(port: int, script: Script, index: int) -> list[Turn]:
    """Each server ignores the fields that only the other knows."""
    fields: dict[str, Any] = {
        "temperature": 1,
        "top_k": 40,
        "top_p": 1,
        "min_p": 0,
        "seed": index,
        "logit_bias": {str(token): 100 for token in script.alphabet},
        "logprobs": 1,  # the way to learn a reply's ids, and so replay it exactly
        "return_tokens_as_token_ids": True,
        "cache_prompt": True,
        "id_slot": index,  # the slot that holds this conversation's history
    }
    history = script.shared_start
    turns: list[Turn] = []
    for number, user in enumerate(script.user_turns[index], start=1):
        if script.edit_every and number % script.edit_every == 0 and turns:
            history = history[: -(script.reply_tokens + len(user) // 2)]
        turns.append(complete(port, history + user, script.reply_tokens, **fields))
        history = history + user + turns[-1].tokens
    return turns


def percentile(values: list[float], percent: int) -> float:
    """By nearest rank."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def elapsed(turns: list[Turn]) -> float:
    return max(turn.end for turn in turns) - min(turn.start for turn in turns)


def token_rate(turns: list[Turn]) -> float:
    return sum(len(turn.token_times) for turn in turns) / elapsed(turns)


def summarise(turns: list[Turn]) -> Figures:
    waits = [turn.token_times[0] - turn.start for turn in turns]
    gaps = [b - a for turn in turns for a, b in itertools.pairwise(turn.token_times)]
    return {
        TURN_RATE: 60 * len(turns) / elapsed(turns),
        "generated tokens/s": token_rate(turns),
        "first token p50, s": percentile(waits, 50),
        "first token p99, s": percentile(waits, 99),
        "between tokens p50, ms": 1000 * percentile(gaps, 50),
        "between tokens p99, ms": 1000 * percentile(gaps, 99),
        "prompt tokens": sum(turn.prompt_tokens for turn in turns),
        "cached tokens": sum(turn.cached_tokens for turn in turns),
    }


def tacit_command(options: argparse.Namespace, subcommand: str) -> list[str]:
    # A random model soon repeats itself, which would flatter speculation.
    flags = ["--speculative", "off", *shlex.split(options.tacit_flags)]
    return [options.tacit, subcommand, options.model, *flags]


def peer_command(options: argparse.Namespace) -> list[str]:
    longest = options.shared_tokens + options.turns * (options.user_tokens + options.reply_tokens)
    # The slots split the context evenly, and each needs a few tokens to spare.
    context = options.streams * 256 * math.ceil((longest + 8) / 256)
    flags = ["-np", str(options.streams), "-c", str(context), "--log-disable"]
    return [options.peer, "-m", options.model, *flags, *shlex.split(options.peer_flags)]


def measure_conversations(
    command: list[str], options: argparse.Namespace, alphabet: list[int], seed: int
) -> Figures:
    script = write_script(options, alphabet, seed)
    with running_server(command) as port:
        # Touches the weights and the buffers before the clock starts.
        warm_up = script.shared_start if options.warm else alphabet[:32]
        run_together(options.streams, lambda index: complete(port, warm_up, 1, id_slot=index))
        conversations = run_together(options.streams, partial(converse, port, script))
    return summarise([turn for turns in conversations for turn in turns])


def decode_through_http(options: argparse.Namespace, alphabet: list[int], seed: int) -> Figures:
    """The work of `tacit bench -p 0`: a prompt of one token, and nearly uniform sampling."""
    draw = random.Random(seed)

    def decode(port: int, count: int) -> float:
        starts = draw.choices(alphabet, k=options.streams)
        stream = partial(complete, port, count=count, temperature=1000, top_k=0, top_p=1, min_p=0)
        return token_rate(run_together(options.streams, lambda index: stream([starts[index]])))

    with running_server(tacit_command(options, "serve")) as port:
        decode(port, 4)
        rates = [decode(port, options.tokens) for _ in range(options.repetitions)]
    return {DECODE_RATE: statistics.median(rates)}


def decode_in_process(options: argparse.Namespace, _seed: int) -> Figures:
    work = f"-p 0 -n {options.tokens} --streams {options.streams} -r {options.repetitions} --json"
    command = tacit_command(options, "bench") + work.split()
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise BenchmarkError(result.stderr)
    return {DECODE_RATE: json.loads(result.stdout)["decode_tokens_per_s"]}


def compare(sides: dict[str, Callable[[int], Figures]], headline: str, rounds: int) -> None:
    """Prints each side's medians, and the ratio of the first side's headline to the second's."""
    results: dict[str, list[Figures]] = {name: [] for name in sides}
    for number in range(1, rounds + 1):
        for name in sides if number % 2 else reversed(sides):
            results[name].append(sides[name](number))
            figure = results[name][-1][headline]
            print(f"round {number}, {name}: {figure:.2f} {headline}", file=sys.stderr)

    print(f"{f'median of {rounds} rounds':<24}" + "".join(f"{name:>12}" for name in sides))
    for row in next(iter(results.values()))[0]:
        medians = [statistics.median(run[row] for run in runs) for runs in results.values()]
        digits = 0 if row.endswith("tokens") else 2
        print(f"{row:<24}" + "".join(f"{median:>12.{digits}f}" for median in medians))
    if len(sides) == 2:
        ratios = [a[headline] / b[headline] for a, b in zip(*results.values(), strict=True)]
        print(
            f"\n{headline}, {' / '.join(sides)}: median {statistics.median(ratios):.3f}, "
            f"range {min(ratios):.3f} to {max(ratios):.3f}"
        )


def run_conversations(options: argparse.Namespace) -> None:
    commands = {"tacit": tacit_command(options, "serve")}
    if options.peer:
        commands["peer"] = peer_command(options)
    alphabet = plain_tokens(options.tacit, options.model)
    sides: dict[str, Callable[[int], Figures]] = {}
    for name, command in commands.items():
        print(f"{name}: {shlex.join(command)}")
        sides[name] = partial(measure_conversations, command, options, alphabet)
    compare(sides, TURN_RATE, options.rounds)


def run_overhead(options: argparse.Namespace) -> None:
    through_http = partial(decode_through_http, options, plain_tokens(options.tacit, options.model))
    in_process = partial(decode_in_process, options)
    compare({"serve": through_http, "bench": in_process}, DECODE_RATE, options.rounds)


def add_count(
    parser: argparse.ArgumentParser, flag: str, default: int, meaning: str, least: int = 1
) -> None:
    def count(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    parser.add_argument(flag, type=count, default=default, metavar="N", help=meaning)


def parse_options() -> argparse.Namespace:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("model", help="a GGUF file")
    common.add_argument("--tacit", default=str(TACIT), help="the program")
    common.add_argument("--tacit-flags", default="", help="such as --tacit-flags='--threads 8'")
    add_count(common, "--rounds", 5, "runs of each side")
    add_count(common, "--streams", 8, "clients at once")

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_mode = partial(
        parser.add_subparsers(required=True, dest="mode").add_parser,
        parents=[common],
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )

    mode = add_mode("conversations", help="concurrent conversations, beside a peer's server")
    mode.set_defaults(run=run_conversations)
    mode.add_argument("--peer", help="ik_llama.cpp's llama-server; without it, tacit runs alone")
    mode.add_argument(
        "--peer-flags", default=PEER_FLAGS, help="its attention is dense unless these have --dsa"
    )
    mode.add_argument(
        "--warm", action="store_true", help="cache the shared start before the clock starts"
    )
    add_count(mode, "--turns", 4, "turns in a conversation")
    add_count(mode, "--shared-tokens", 2048, "tokens that every conversation starts with")
    add_count(mode, "--user-tokens", 64, "new prompt tokens in a turn")
    add_count(mode, "--edit-every", 0, "every so many turns edit the one before", least=0)
    add_count(mode, "--reply-tokens", 32, "generated tokens in a turn", least=2)

    mode = add_mode("overhead", help="decode speed through HTTP, against tacit bench")
    mode.set_defaults(run=run_overhead)
    add_count(mode, "--tokens", 128, "generated tokens in a stream")
    add_count(mode, "--repetitions", 1, "runs in a round, to take the median of")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    try:
        options.run(options)
    except (BenchmarkError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
