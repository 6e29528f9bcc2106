#!/usr/bin/env python3
"""Time a prompt's first token: new, from the disk cache after a restart, and from RAM.

bench/restore.py MODEL [ENGINE FLAGS...]
"""

import os
import random
import sys
import tempfile
import time
from pathlib import Path

from http_load import complete, plain_tokens, running_server
from load import TACIT

PROMPT_TOKENS = 4096
WRITING_SECONDS = 3  # the server writes its blocks in the background


def leave_page_cache(folder: Path) -> None:
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    prompt = random.Random(0).choices(plain_tokens(TACIT, sys.argv[1]), k=PROMPT_TOKENS)

    def report(name: str, port: int) -> None:
        turn = complete(port, prompt, 1, logprobs=0, return_tokens_as_token_ids=True)
        print(f"{name}: {turn.end - turn.start:.3f} s, with {turn.cached_tokens} tokens cached")

    with tempfile.TemporaryDirectory() as folder:
        command = [str(TACIT), "serve", *sys.argv[1:], "--kv-cache-dir", folder]
        with running_server(command) as port:
            report("New", port)
            time.sleep(WRITING_SECONDS)
        leave_page_cache(Path(folder))
        with running_server(command) as port:
            report("From the disk", port)
            report("From RAM", port)


if __name__ == "__main__":
    main()
