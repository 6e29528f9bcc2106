#!/usr/bin/env python3
"""Compare decode speed with and without speculation.

  bench/speculation.py MODEL [--speculative auto]

Two servers take turns at the same requests, and so write the same tokens. Both hold the model in
memory. One task rewrites a file with a name changed, one samples too freely for any draft, and one
has 16 streams write stories.
"""

import argparse
import difflib
import json
import statistics
import subprocess
from dataclasses import dataclass

from http_load import complete, run_together, running_server
from load import TACIT

FILE = """\
def mean(values):
    if not values:
        raise ValueError("the mean of nothing is undefined")
    return sum(values) / len(values)


def median(values):
    ordered = sorted(values)
    middle = len(ordered) // 2
    if len(ordered) % 2 == 1:
        return ordered[middle]
    return (ordered[middle - 1] + ordered[middle]) / 2


def variance(values):
    centre = mean(values)
    return sum((x - centre) ** 2 for x in values) / (len(values) - 1)


def histogram(values, bins=10):
    low, high = min(values), max(values)
    width = (high - low) / bins or 1
    counts = [0] * bins
    for x in values:
        counts[min(int((x - low) / width), bins - 1)] += 1
    return counts


def summary(values):
    return {"mean": mean(values), "median": median(values), "variance": variance(values)}
"""
# A small model needs to be shown how the new file starts.
EDITED_START, _, EDITED_REST = FILE.replace("values", "numbers").partition("    ordered =")
EDIT = (
    f"Before:\n\n```python\n{FILE}```\n\n"
    f"After renaming `values` to `numbers`:\n\n```python\n{EDITED_START}    ordered ="
)
EDIT_TOKENS = 190
STORY = "Once upon a time, in a town beside the sea,"


@dataclass
class Task:
    name: str
    prompt: str
    tokens: int
    temperature: float
    streams: int = 1


TASKS = [
    Task("edit a file", EDIT, EDIT_TOKENS, 0),
    Task("drafts fail", STORY, 128, 2),
    Task("16 streams", STORY, 64, 0.8, streams=16),
]


def tokenize(options: argparse.Namespace, text: str) -> list[int]:
    command = [options.tacit, "tokenize", options.model]
    return list(json.loads(subprocess.check_output(command, input=text.encode())))


def decode_rate(port: int, task: Task, prompt: list[int], first_seed: int) -> float:
    """Tokens a second after the first, over all streams."""
    turns = run_together(
        task.streams,
        lambda stream: complete(
            port, prompt, task.tokens, temperature=task.temperature, seed=first_seed + stream
        ),
    )
    seconds = max(turn.token_times[-1] for turn in turns) - min(
        turn.token_times[0] for turn in turns
    )
    return task.streams * (task.tokens - 1) / seconds


def faithfulness(port: int, options: argparse.Namespace) -> float:
    """How like the edited file the model's reply is, from 0 to 1."""
    fields = {"temperature": 0, "logprobs": 0, "return_tokens_as_token_ids": True}
    reply = complete(port, tokenize(options, EDIT), EDIT_TOKENS, **fields).tokens
    expected = tokenize(options, EDITED_REST)[:EDIT_TOKENS]
    return difflib.SequenceMatcher(None, reply, expected, autojunk=False).ratio()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="a trained model")
    parser.add_argument("--speculative", default="auto", help="what to compare with off")
    parser.add_argument("--rounds", type=int, default=7, help="pairs of runs of each task")
    parser.add_argument("--tacit", default=str(TACIT), help="the program")
    options = parser.parse_args()

    serve = [options.tacit, "serve", options.model, "--speculative"]
    with (
        running_server([*serve, "off"]) as plain,
        running_server([*serve, options.speculative]) as drafting,
    ):
        print(f"the model's edit matches {faithfulness(plain, options):.0%} of the right one")
        print(f"{'task':<14}{'off':>8}{'on':>8}{'ratio':>8}  range")
        for task in TASKS:
            prompt = tokenize(options, task.prompt)
            pairs = [
                [decode_rate(port, task, prompt, 100 * number) for port in (plain, drafting)]
                for number in range(options.rounds)
            ]
            off, on = (statistics.median(rates) for rates in zip(*pairs, strict=True))
            ratios = [second / first for first, second in pairs]
            print(
                f"{task.name:<14}{off:>8.1f}{on:>8.1f}{statistics.median(ratios):>8.2f}"
                f"  {min(ratios):.2f} to {max(ratios):.2f}"
            )


if __name__ == "__main__":
    main()
