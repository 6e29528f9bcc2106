"""Keep a server busy with mixed traffic, and check that nothing breaks, leaks or changes.

Clients send requests of every API, whole and streamed; some hang up, and some send nonsense or ask
for too much. They have several keys and salts. The cache is far too small for them, so requests are
preempted and prefixes go to the disk and back.
Each answer must equal the one that a server with no cache and no drafts gave to it alone.
"""

import argparse
import collections
import json
import random
import re
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from serving import GLM52, Server, generate, random_prompt, serve, wait_until

CLIENTS = 8
POOL_TOKENS = 2048
KEYS = ["unused", "second", "third"]  # the first is the one that serving.py sends
HEAVY_SHARE = 0.05  # of the requests
LEAST_SECONDS_FOR_MEMORY = 300  # in less, the caches and the allocator are still filling
WORDS = ["the", "cache", "of", "a", "page", "é", "字", "<|user|>", "</think>", "42", "\n", "{", "}"]
COUNTERS = [
    "num_preemptions_total",
    "prefix_cache_hits_total",
    "disk_cache_hits_total",
    "kv_cache_pages_moved_total",
    "spec_decode_num_accepted_tokens_total",
]
# What may differ between two answers to one request.
VOLATILE_KEYS = {"id", "call_id", "item_id", "created", "created_at", "sequence_number", "usage"}
HEARTBEATS = {"ping", "response.in_progress"}


@dataclass(frozen=True)
class Request:
    route: str
    body: bytes
    key: str


def heavy_kinds(chance: random.Random, text: str) -> list[tuple[str, dict[str, Any]]]:
    """The choices of a stream may come in any order, so these are answered whole."""
    short = {"prompt": text[:40], "max_tokens": 1, "stream": False}
    return [
        ("/tokenize", {"prompt": text.ljust(100, "x") * (1_100_000 // max(len(text), 100))}),
        ("/v1/completions", short | {"n": 256}),
        ("/v1/completions", short | {"prompt": random_prompt(1, POOL_TOKENS - 150)}),
        ("/v1/completions", short | {"n": 24, "echo": True, "logprobs": 20}),
        ("/v1/completions", short | {"guided_regex": f"[a-f]{{1,{chance.randrange(1, 50_000)}}}"}),
    ]


def make_heavy_requests(chance: random.Random, text: str) -> list[Request]:
    return [with_common_fields(chance, *kind) for kind in heavy_kinds(chance, text)]


def with_common_fields(chance: random.Random, route: str, fields: dict[str, Any]) -> Request:
    common = {
        "stream": chance.random() < 0.5,
        "temperature": chance.choice([0, 0.8]),
        "seed": chance.randrange(1000),
        "cache_salt": chance.choice([None, None, "salt", "pepper"]),
    }
    return Request(route, json.dumps(common | fields).encode(), chance.choice(KEYS))


def make_request(chance: random.Random, openings: list[str]) -> Request:
    text = chance.choice(openings) + " ".join(chance.choices(WORDS, k=chance.randrange(1, 60)))
    count = chance.randrange(1, 100)
    field = {"enum": [chance.randrange(10**6) for _ in range(3)]}
    schema = {"type": "object", "properties": {"n": field}, "required": ["n"]}
    tool = {"name": "f", "parameters": schema}
    messages = [{"role": "user", "content": text}]
    chat = {"messages": messages, "max_tokens": count}
    reply = {"role": "assistant", "content": "Done."}
    plain = {"prompt": text, "max_tokens": count}
    distinct = {"type": "array", "items": {"enum": [1, 2, 3]}, "uniqueItems": True}
    kinds: list[tuple[str, dict[str, Any]]] = [
        ("/v1/completions", plain | {"grammar": 'start: ("a" | "b")+ "."'}),
        ("/v1/completions", plain | {"guided_json": distinct}),
        ("/v1/completions", plain | {"bad_words": ["the", "a page"], "min_tokens": 1}),
        ("/v1/completions", plain | {"allowed_token_ids": [5, 6, 7]}),
        (
            "/v1/completions",
            plain | {"prompt_logprobs": 2, "truncate_prompt_tokens": 64, "stream": False},
        ),
        ("/v1/completions", {"prompt": text, "max_tokens": count, "logprobs": 2, "n": 1}),
        ("/v1/completions", {"prompt": text, "max_tokens": count, "n": 3, "stream": False}),
        ("/v1/completions", {"prompt": text, "max_tokens": count, "guided_regex": "[a-f ]+"}),
        ("/v1/chat/completions", chat | {"stop": ["zz"], "frequency_penalty": 0.5}),
        ("/v1/chat/completions", chat | {"guided_json": schema, "thinking_token_budget": 4}),
        (
            "/v1/chat/completions",
            chat | {"tools": [{"type": "function", "function": tool}], "tool_choice": "required"},
        ),
        (
            "/v1/chat/completions",
            {"messages": [*messages, reply, {"role": "user", "content": ""}], "max_tokens": 200},
        ),
        ("/v1/messages", chat | {"tools": [{"name": "f", "input_schema": schema}]}),
        ("/v1/messages/count_tokens", chat),
        ("/v1/responses", {"input": text, "max_output_tokens": count}),
        ("/v1/responses/compact", {"input": [*messages, reply], "stream": False}),
    ]
    if chance.random() < HEAVY_SHARE:
        kinds = heavy_kinds(chance, text)
    return with_common_fields(chance, *chance.choice(kinds))


def damaged(request: Request, chance: random.Random) -> Request:
    fields = json.loads(request.body)
    bodies = [
        request.body[: chance.randrange(len(request.body))],
        b"[" * 1000,
        json.dumps(fields | {"messages": 7, "prompt": {}, "input": 7}).encode(),
        json.dumps(fields | {"model": "absent"}).encode(),
    ]
    return Request(request.route, chance.choice(bodies), request.key)


def greedy(chance: random.Random) -> Request:
    """Its answer would not fit in the memory for requests."""
    fields = {"prompt": random_prompt(1, 1500), "echo": True, "logprobs": 20, "n": 256}
    return with_common_fields(chance, "/v1/completions", fields | {"stream": False})


def stable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: stable(item) for key, item in value.items() if key not in VOLATILE_KEYS}
    return [stable(item) for item in value] if isinstance(value, list) else value


def ask(server: Server, request: Request) -> tuple[int, Any]:
    with server.connect() as connection:
        connection.request("POST", request.route, request.body, {"X-Api-Key": request.key})
        response = connection.getresponse()
        body = response.read()
    if body.startswith(b"{"):
        return response.status, stable(json.loads(body))
    events = map(json.loads, re.findall(rb"^data: (\{.*)$", body, re.MULTILINE))
    return response.status, [
        stable(event) for event in events if event.get("type") not in HEARTBEATS
    ]


def hang_up(server: Server, request: Request, chance: random.Random) -> None:
    with server.connect() as connection:
        connection.putrequest("POST", request.route)
        connection.putheader("Content-Length", str(len(request.body)))
        connection.putheader("X-Api-Key", request.key)
        connection.endheaders(request.body[: chance.choice([20, len(request.body)])])
        time.sleep(chance.uniform(0, 0.05))


def run_client(
    server: Server, answers: dict[Request, Any], openings: list[str], seed: int, deadline: float
) -> Iterator[str]:
    """Yields the kind of each thing that it has done."""
    chance = random.Random(seed)
    known = list(answers)
    while True:
        request = chance.choice(known)
        assert ask(server, request) == (200, answers[request]), f"the answer changed: {request}"
        yield "answers equal to the solo run's"
        novel = make_request(chance, openings)
        if chance.random() < 0.5:
            hang_up(server, novel, chance)
            yield "hang-ups"
        else:
            assert ask(server, novel)[0] == 200, novel
            yield "new requests"
        bad = damaged(novel, chance)
        assert ask(server, bad)[0] in (400, 404), bad
        yield "bad requests"
        if chance.random() < 0.2:
            assert ask(server, greedy(chance))[0] == 413
            yield "requests for too much"
        if time.monotonic() > deadline:
            return


def resident_megabytes(server: Server) -> float:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    found = re.search(r"RssAnon:\s*(\d+)", status)
    assert found, "the server has ended"
    return int(found[1]) * 1024 / 1e6


def check_pages(server: Server) -> None:
    wait_until(lambda: server.metric("num_requests_running") == 0)
    wait_until(lambda: server.metric("num_requests_waiting") == 0)
    assert server.metric("kv_cache_usage_perc") == 0, "an idle server holds pages"
    # This needs every page of the pool.
    assert len(generate(server, random_prompt(1, POOL_TOKENS - 4), 4).tokens) == 4


def soak(seconds: float, seed: int, flags: list[str]) -> dict[str, float]:
    """Returns what was done and measured. Raises an AssertionError at the first fault."""
    chance = random.Random(seed)
    openings = [" ".join(chance.choices(WORDS, k=chance.randrange(200))) for _ in range(12)]
    requests = [make_request(chance, openings) for _ in range(int(min(14 + seconds, 300)))]
    requests += make_heavy_requests(chance, " ".join(WORDS))
    shared = ["--deterministic", "--kv-cache-dtype=fp8", "--handoff-on-empty", *flags]
    shared += [f"--kv-cache-tokens={POOL_TOKENS}", "--max-num-batched-tokens=128"]
    shared += ["--max-request-memory=512MB", *(f"--api-key={key}" for key in KEYS)]

    answers = {}
    with serve(GLM52, *shared, "--no-enable-prefix-caching", "--speculative=off") as solo:
        for request in requests:
            status, answers[request] = ask(solo, request)
            assert status == 200, (request, answers[request])

    with (
        tempfile.TemporaryDirectory() as folder,
        serve(
            GLM52,
            "--speculative=ngram",
            f"--kv-cache-dir={folder}",
            "--kv-cache-dir-size=20MB",
            *shared,
        ) as server,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        deadline = time.monotonic() + seconds
        clients = [
            pool.submit(list, run_client(server, answers, openings, seed + 1 + i, deadline))
            for i in range(CLIENTS)
        ]
        memory = [resident_megabytes(server)]
        while (ended := wait(clients, timeout=0.5)).not_done:
            if any(client.exception() for client in ended.done):
                server.process.kill()
                for client in ended.done:
                    client.result()
            memory.append(resident_megabytes(server))
        report: dict[str, float] = dict(
            collections.Counter(deed for client in clients for deed in client.result())
        )
        check_pages(server)
        report |= {name: server.metric(name) for name in COUNTERS}
        server.process.terminate()
        assert server.process.wait() == 0

    quarter = max(len(memory) // 4, 1)
    early = statistics.median(memory[: 2 * quarter][-quarter:])
    late = statistics.median(memory[-quarter:])
    if seconds >= LEAST_SECONDS_FOR_MEMORY:
        assert late < 1.1 * early, f"memory grew from {early:.1f} MB to {late:.1f} MB"
    return report | {"MB in the second quarter": early, "MB in the last quarter": late}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to tacit serve.")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=0)
    args, flags = parser.parse_known_args()
    for name, value in soak(args.minutes * 60, args.seed, flags).items():
        print(f"{value:>10.6g}  {name}")


if __name__ == "__main__":
    main()
