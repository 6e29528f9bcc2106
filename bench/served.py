"""Times one request through HTTP, on a server that may have less memory than its model."""

import json
import os
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from http_load import HOST, complete, running_server


@dataclass
class Request:
    prompt: list[int]
    reply_tokens: int
    fields: dict[str, Any]


@dataclass
class Served:
    prefill: float  # tokens a second
    decode: float
    expert_cache: dict[str, int] | None = None  # tacit's counts, during decode


def capped(command: list[str], cgroup: Path, limit: int, model: Path) -> list[str]:
    """`command` in a memory cgroup of either version. Takes the model out of the page cache."""
    names = ("memory.max", "memory.limit_in_bytes")
    next(cgroup / name for name in names if (cgroup / name).exists()).write_text(str(limit))
    with model.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(cgroup / "cgroup.procs"), *command]


def expert_cache(port: int) -> dict[str, int] | None:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{HOST}:{port}/status") as response:
        counts: dict[str, int] | None = json.load(response)["expert_cache"]
        return counts


def serve_once(command: list[str], request: Request, is_tacit: bool) -> Served:
    """The reply is a second request, which finds the prompt in the server's prefix cache."""
    with running_server(command) as port:
        first = complete(port, request.prompt, 1, **request.fields)
        before = expert_cache(port) if is_tacit else None
        times = complete(port, request.prompt, request.reply_tokens, **request.fields).token_times
        after = expert_cache(port) if is_tacit else None
    return Served(
        prefill=len(request.prompt) / (first.token_times[0] - first.start),
        decode=(request.reply_tokens - 1) / (times[-1] - times[0]),
        expert_cache=before and after and {key: after[key] - before[key] for key in after},
    )
