"""A proxy that passes requests to a server unchanged, and notes what became of each."""

import contextlib
import http.client
import json
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from serving import PATIENCE_SECONDS


@dataclass
class Exchange:
    """A request to Messages or Responses, and its answer."""

    path: str
    request: dict[str, Any]
    error: str | None = None
    prompt_tokens: int = 0
    cached_tokens: int = 0
    reply_tokens: int = 0

    def read_answer(self, status: int, body: str) -> None:
        if status != http.HTTPStatus.OK:
            self.error = f"{status} {body}"
            return
        events = [line[6:] for line in body.split("\n") if line.startswith("data: ")]
        usage: dict[str, Any] = {}
        for event in map(json.loads, events or [body]):
            answer = event.get("response") or event.get("message") or event
            usage |= answer.get("usage") or {}
            if answer.get("error"):
                self.error = json.dumps(answer["error"])
        self.prompt_tokens = usage.get("input_tokens", 0)
        self.reply_tokens = usage.get("output_tokens", 0)
        if "input_tokens_details" in usage:
            self.cached_tokens = usage["input_tokens_details"]["cached_tokens"]
        else:
            self.cached_tokens = usage.get("cache_read_input_tokens", 0)
            self.prompt_tokens += self.cached_tokens + usage.get("cache_creation_input_tokens", 0)


@dataclass
class Recorder:
    url: str = ""
    exchanges: list[Exchange] = field(default_factory=list)


@contextlib.contextmanager
def record(upstream: str, folder: Path) -> Iterator[Recorder]:
    """Each request and its answer are also written to `folder`, to look into a failure."""
    recorder = Recorder()
    folder.mkdir()

    class Handler(BaseHTTPRequestHandler):
        def relay(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server = http.client.HTTPConnection(urlsplit(upstream).netloc, timeout=PATIENCE_SECONDS)
            with contextlib.closing(server):
                server.request(self.command, self.path, body or None, dict(self.headers))
                response = server.getresponse()
                answer = response.read()
            if self.command == "POST":
                self.note(body, response.status, answer)
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                if name.lower() not in {"connection", "content-length", "transfer-encoding"}:
                    self.send_header(name, value)
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        def note(self, body: bytes, status: int, answer: bytes) -> None:
            exchange = Exchange(urlsplit(self.path).path, json.loads(body))
            exchange.read_answer(status, answer.decode())
            recorder.exchanges.append(exchange)
            (folder / f"{len(recorder.exchanges):02}-request.json").write_bytes(body)
            (folder / f"{len(recorder.exchanges):02}-answer.txt").write_bytes(answer)

        do_GET = do_HEAD = do_POST = relay  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        recorder.url = f"http://127.0.0.1:{proxy.server_port}"
        threading.Thread(target=proxy.serve_forever).start()
        try:
            yield recorder
        finally:
            proxy.shutdown()
