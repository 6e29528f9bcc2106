"""Starts inference servers on loopback, and times streamed completions from them."""

import contextlib
import http.client
import json
import random
import socket
import string
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

HOST = "127.0.0.1"
START_SECONDS = 1800
ALPHABET_SIZE = 512
LEAST_EVENTS_A_TOKEN = 0.9  # with fewer, the events' times no longer stand for the tokens'

Result = TypeVar("Result")


class BenchmarkError(Exception):
    """A server failed, or did other work than it was asked to."""


@dataclass
class Turn:
    """One request. Times are seconds on the monotonic clock."""

    start: float
    end: float = 0
    token_times: list[float] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)  # only if logprobs were asked for
    prompt_tokens: int = 0
    cached_tokens: int = 0


def tokens_of(text: str, tacit: Path | str, model: Path | str) -> list[int]:
    return list(
        json.loads(subprocess.check_output([tacit, "tokenize", model], input=text.encode()))
    )


def plain_tokens(tacit: Path | str, model: Path | str) -> list[int]:
    """Ids that spell letters. llama-server streams no event for a token that ends inside a
    character, and stops at some control tokens in spite of ignore_eos."""
    text = "".join(random.Random(0).choices(string.ascii_letters, k=20_000))
    return list(dict.fromkeys(tokens_of(text, tacit, model)))[:ALPHABET_SIZE]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def is_healthy(port: int) -> bool:
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=10)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except OSError:
            return False


@contextlib.contextmanager
def running_server(command: list[str]) -> Iterator[int]:
    """Yields the port of a server that is ready. `command` must take --host and --port."""
    port = free_port()
    with tempfile.TemporaryFile() as log:
        address = ["--host", HOST, "--port", str(port)]
        process = subprocess.Popen([*command, *address], stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + START_SECONDS
            while not is_healthy(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise BenchmarkError("the server did not start")
                time.sleep(0.1)
            yield port
        except (BenchmarkError, OSError, http.client.HTTPException) as error:
            log.seek(0)
            tail = log.read()[-2000:].decode(errors="replace")
            raise BenchmarkError(f"{command[0]}: {error}\nIts log ends:\n{tail}") from error
        finally:
            process.kill()
            process.wait()


def token_ids(logprobs: dict[str, Any]) -> list[int]:
    if "content" in logprobs:  # llama-server's form
        return [entry["id"] for entry in logprobs["content"]]
    return [int(token.removeprefix("token_id:")) for token in logprobs["tokens"]]


def read_events(response: http.client.HTTPResponse, turn: Turn) -> int:
    """Fills in `turn`, and returns the server's count of generated tokens."""
    generated = 0
    for line in response:
        if not line.startswith(b"data: {"):
            continue
        now = time.monotonic()
        event = json.loads(line.removeprefix(b"data: "))
        if "error" in event:
            raise BenchmarkError(event["error"])
        if usage := event.get("usage"):
            generated = usage["completion_tokens"]
            turn.prompt_tokens = usage["prompt_tokens"]
            turn.cached_tokens = usage["prompt_tokens_details"]["cached_tokens"]
        for choice in event["choices"]:
            if choice["finish_reason"] is None:
                turn.token_times.append(now)
                turn.tokens += token_ids(choice["logprobs"]) if choice["logprobs"] else []
    turn.end = time.monotonic()
    return generated


def complete(port: int, prompt: list[int], count: int, **fields: Any) -> Turn:
    """Streams exactly `count` tokens. One that ends inside a character has no event of its own."""
    request = {"prompt": prompt, "max_tokens": count, "ignore_eos": True, "stream": True}
    body = json.dumps(request | {"stream_options": {"include_usage": True}} | fields)
    with contextlib.closing(http.client.HTTPConnection(HOST, port)) as connection:
        turn = Turn(start=time.monotonic())
        connection.request("POST", "/v1/completions", body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        if response.status != 200:
            raise BenchmarkError(f"status {response.status}: {response.read()!r}")
        generated = read_events(response, turn)
    work, asked = (turn.prompt_tokens, generated), (len(prompt), count)
    if work != asked:
        raise BenchmarkError(f"prompt and generated tokens are {work}, not {asked}")
    if len(turn.token_times) < LEAST_EVENTS_A_TOKEN * count:
        raise BenchmarkError(f"{count} tokens came in only {len(turn.token_times)} events")
    return turn


def run_together(count: int, client: Callable[[int], Result]) -> list[Result]:
    """Calls `client` with each index below `count`, all at once."""
    gate = threading.Barrier(count)

    def run(index: int) -> Result:
        gate.wait()
        return client(index)

    pool = ThreadPoolExecutor(count)
    try:
        return list(pool.map(run, range(count)))
    finally:
        pool.shutdown(wait=False)  # after a failure, the others end when their server does
