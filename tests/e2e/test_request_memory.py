"""Requests that would take gigabytes, on a server that may have two."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest
from serving import GLM52, Server, generate, random_prompt, serve

CAP = ["prlimit", "--data=2000000000"]


@pytest.fixture(scope="module")
def capped() -> Iterator[Server]:
    flags = ["--threads=1", "--kv-cache-tokens=16384", "--max-request-memory=1GiB"]
    with serve(GLM52, *flags, launcher=CAP) as server:
        yield server
        assert len(generate(server, [1, 2, 3], 2).tokens) == 2


def ask(server: Server, route: str, body: dict[str, Any]) -> tuple[int, bytes]:
    with server.connect() as connection:
        connection.request("POST", route, json.dumps(body))
        response = connection.getresponse()
        return response.status, response.read()


def test_a_body_near_the_limit_is_tokenised(capped):
    # Long words, which are many tokens each, keep the time of the test down.
    line = "qzxj" * 25 + "\n"
    lines = 60_000_000 // len(line)
    fields = {"add_special_tokens": False}
    tokens = capped.post("/tokenize", prompt=line, **fields)["tokens"]
    status, answer = ask(capped, "/tokenize", fields | {"prompt": line * lines})
    assert status == 200
    listed = b",".join([",".join(map(str, tokens)).encode()] * lines)
    is_right = answer == b'{"count":%d,"tokens":[%s]}' % (len(tokens) * lines, listed)
    assert is_right


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("/tokenize", lambda: {"prompt": "a" * 60_000_000}),
        (
            "/v1/completions",
            lambda: {"prompt": random_prompt(1, 8000), "echo": True, "logprobs": 20, "n": 256},
        ),
        ("/v1/messages", lambda: {"messages": [{"role": "user", "content": "a"}] * 1_000_000}),
    ],
    ids=["one long word", "echoed logprobs", "many messages"],
)
def test_a_request_that_could_never_fit_is_refused(capped, route, body):
    # The memory of the request before comes back only after its answer has gone.
    for _ in range(5):
        status, answer = ask(capped, route, body())
        if status != 429:
            break
    assert status == 413
    assert "--max-request-memory" in json.loads(answer)["error"]["message"]


def test_large_requests_take_turns_and_leave_room_for_small_ones(capped):
    body = {"prompt": "a", "padding": [{}] * 3_000_000}
    with ThreadPoolExecutor(4) as pool:
        large = [pool.submit(ask, capped, "/tokenize", body) for _ in range(4)]
        while not all(future.done() for future in large):
            assert len(generate(capped, [1, 2, 3], 2).tokens) == 2
    assert {future.result()[0] for future in large} - {429} == {200}
