#!/usr/bin/env python3
"""Time decode through each route and feature. Run nothing else meanwhile.

  bench/routes.py MODEL [ENGINE FLAGS...]

Prints tokens a second, from the request to the end of its reply, as the best of three.
"""

import json
import sys
import time
import urllib.request
from pathlib import Path
from typing import Any

from http_load import HOST, run_together, running_server

TACIT = Path(__file__).resolve().parents[1] / "build" / "tacit"
TOKENS = 64
PROMPT = "Write a very long story."
MESSAGES = [{"role": "user", "content": PROMPT}]
LIST = {"type": "array", "minItems": TOKENS, "items": {"type": "string", "maxLength": 12}}

CHAT = {"messages": MESSAGES, "max_tokens": TOKENS}
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "Completions": ("completions", {"prompt": PROMPT, "max_tokens": TOKENS}),
    "Chat Completions": ("chat/completions", CHAT),
    "Responses": ("responses", {"input": PROMPT, "max_output_tokens": TOKENS}),
    "Messages": ("messages", CHAT),
    "20 logprobs": ("chat/completions", CHAT | {"logprobs": True, "top_logprobs": 20}),
    "Top-p and penalties": (
        "chat/completions",
        CHAT | {"top_p": 0.9, "frequency_penalty": 0.5, "repetition_penalty": 1.1},
    ),
    "A JSON schema": (
        "chat/completions",
        CHAT
        | {
            "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": LIST}}
        },
    ),
}


def generated_tokens(port: int, route: str, body: dict[str, Any]) -> int:
    fields = json.dumps(body | {"temperature": 1, "ignore_eos": True}).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{HOST}:{port}/v1/{route}", fields) as response:
        usage = json.load(response)["usage"]
    return int(usage.get("completion_tokens") or usage["output_tokens"])


def rate(port: int, clients: int, route: str, body: dict[str, Any]) -> float:
    start = time.perf_counter()
    counts = run_together(clients, lambda _: generated_tokens(port, route, body))
    return sum(counts) / (time.perf_counter() - start)


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    with running_server([str(TACIT), "serve", *sys.argv[1:], "--speculative", "off"]) as port:
        print("| Route | 1 client | 16 clients |\n|---|---|---|")
        for name, case in CASES.items():
            rates = (max(rate(port, clients, *case) for _ in range(3)) for clients in (1, 16))
            print(f"| {name} | {' | '.join(f'{one:.0f}' for one in rates)} |", flush=True)


if __name__ == "__main__":
    main()
