#!/usr/bin/env python3
"""Measure how soon a handoff starts, and how much it keeps.

  bench/handoff.py MODEL [--rounds 5] [--threads N]

Speed: after a conversation of about 4,000 tokens, the time to a handoff's first token, beside that
of a summary request as clients make it: a system prompt of its own, and the history as one text.

Recall: facts are planted evenly in a conversation, which is then cut down to a handoff and its last
turn, or to as many of its last turns as have the same number of tokens. A fact is kept if its value
is still in the prompt, and answered if the model, asked for it, gives that value.
"""

import argparse
import contextlib
import http.client
import json
import random
import statistics
import time
from typing import Any

from http_load import HOST, BenchmarkError, running_server
from load import TACIT

Messages = list[dict[str, Any]]

SPEED_TOKENS = 4000
RECALL_TOKENS = 2500
SUBJECTS = [
    *["staging port", "ticket number", "build number", "retry limit", "queue size"],
    *["customer id", "timeout in milliseconds", "batch size", "error code", "room number"],
]
PARTS = ["parser", "scheduler", "cache", "logger", "uploader", "installer", "router", "exporter"]
EXCHANGES = [
    ("Could you tidy up the {}?", "I removed some dead code from the {} and renamed two helpers."),
    (
        "How do the tests of the {} look?",
        "The tests of the {} pass, though a few of them are slow.",
    ),
    (
        "Does the {} need comments?",
        "I added short comments to the {} where the intent was unclear.",
    ),
    ("Is the {} easy to read now?", "The {} reads well, and its longest function has been split."),
]


class Api:
    def __init__(self, port: int) -> None:
        self.port = port

    def send(self, route: str, body: dict[str, Any]) -> tuple[float, bytes]:
        """The seconds until the answer's first line of data, and the whole answer."""
        with contextlib.closing(http.client.HTTPConnection(HOST, self.port)) as connection:
            start = time.monotonic()
            connection.request("POST", route, json.dumps(body))
            response = connection.getresponse()
            first = next(line for line in response if line.startswith((b"data:", b"{")))
            seconds = time.monotonic() - start
            if response.status != 200:
                raise BenchmarkError(first.decode())
            return seconds, first + response.read()

    def count(self, messages: Messages) -> int:
        return int(json.loads(self.send("/tokenize", {"messages": messages})[1])["count"])

    def reply(self, messages: Messages, **fields: Any) -> str:
        body = {"messages": messages, "temperature": 0} | fields
        answer = json.loads(self.send("/v1/chat/completions", body)[1])
        return str(answer["choices"][0]["message"]["content"])

    def first_token_seconds(self, messages: Messages, **fields: Any) -> float:
        body = {"messages": messages, "stream": True, "max_tokens": 32} | fields
        return self.send("/v1/chat/completions", body)[0]


def turn(question: str, answer: str) -> Messages:
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def small_talk(api: Api, rng: random.Random, tokens: int) -> Messages:
    messages = turn(f"We are preparing release {rng.randrange(100)} of our server.", "Understood.")
    while api.count(messages) < tokens:
        part = rng.choice(PARTS)
        messages += turn(*(text.format(part) for text in rng.choice(EXCHANGES)))
    return messages


def measure_speed(api: Api, rng: random.Random) -> tuple[float, float]:
    messages = small_talk(api, rng, SPEED_TOKENS)[:-1]
    messages.append({"role": "assistant", "content": api.reply(messages, max_tokens=32)})
    handoff = api.first_token_seconds(messages, handoff=True)
    history = "\n".join(f"{message['role']}: {message['content']}" for message in messages)
    cold = [
        {"role": "system", "content": "You summarise conversations."},
        {"role": "user", "content": f"{history}\n\nSummarise the conversation above."},
    ]
    return handoff, api.first_token_seconds(cold)


def measure_recall(api: Api, rng: random.Random) -> dict[str, tuple[int, int, int]]:
    """For each way to go on: its tokens, the facts kept, and the facts answered."""
    values = [str(value) for value in rng.sample(range(1000, 10000), len(SUBJECTS))]
    facts = list(zip(rng.sample(SUBJECTS, len(SUBJECTS)), values, strict=True))
    messages = small_talk(api, rng, RECALL_TOKENS)
    turns = len(messages) // 2
    for index, (subject, value) in reversed(list(enumerate(facts))):
        place = 2 * ((2 * index + 1) * turns // (2 * len(facts)))
        messages[place:place] = turn(f"Remember that the {subject} is {value}.", "I will.")

    handoff = {"role": "assistant", "content": api.reply(messages, handoff=True), "handoff": True}
    handed_off = [handoff, *messages[-2:]]
    truncated, size = messages, api.count(handed_off)
    while api.count(truncated[2:]) >= size:
        truncated = truncated[2:]

    def score(context: Messages) -> tuple[int, int, int]:
        kept = sum(value in json.dumps(context) for _, value in facts)
        answered = 0
        for subject, value in facts:
            asking = [*context, *turn(f"What is the {subject}?", f"The {subject} is")]
            answered += value in api.reply(asking, max_tokens=8, continue_final_message=True)
        return api.count(context), kept, answered

    ways = {"whole conversation": messages, "handoff": handed_off, "truncation": truncated}
    return {name: score(context) for name, context in ways.items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--only", choices=["speed", "recall"])
    arguments = parser.parse_args()
    command = [str(TACIT), "serve", arguments.model, "--max-model-len", "8192"]
    if arguments.threads:
        command += ["--threads", str(arguments.threads)]
    seeds = range(arguments.rounds)

    with running_server(command) as port:
        api = Api(port)
        if arguments.only != "recall":
            warm, cold = zip(*(measure_speed(api, random.Random(s)) for s in seeds), strict=True)
            print("seconds to the first token: median (range)")
            for name, times in (("handoff", warm), ("cold summary", cold)):
                print(
                    f"  {name:20}{statistics.median(times):.2f} ({min(times):.2f}-{max(times):.2f})"
                )
            print(f"  {'ratio':20}{statistics.median(cold) / statistics.median(warm):.1f}")
        if arguments.only != "speed":
            rounds = [measure_recall(api, random.Random(f"recall {s}")) for s in seeds]
            print(f"of {len(SUBJECTS) * len(rounds)} facts:".ljust(22) + "tokens  kept  answered")
            for name in rounds[0]:
                tokens, kept, answered = zip(*(scores[name] for scores in rounds), strict=True)
                print(f"  {name:20}{statistics.mean(tokens):6.0f}{sum(kept):6}{sum(answered):10}")


if __name__ == "__main__":
    main()
