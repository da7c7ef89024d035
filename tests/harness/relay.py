"""An HTTP server on loopback that stands before a real one, and changes what passes through."""

import http.client
import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Request:
    method: str
    target: str
    headers: dict[str, str]
    """By lowercase names."""
    body: bytes = b""

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))


@dataclass
class Response:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def of(value: Any, status: int = 200) -> "Response":
        return Response(status, json.dumps(value).encode(), {"content-type": "application/json"})


HANG_UP = Response(0)
Handler = Callable[[Request], Response]
Layer = Callable[[Request, Handler], Response]


@dataclass
class Relay:
    url: str
    layers: list[Layer]
    """The outermost first. A test may change them at any time."""
    seen: list[tuple[Request, int]] = field(default_factory=list)
    """With the status of each answer."""


@contextmanager
def relay(upstream: Handler, *layers: Layer, port: int = 0) -> Iterator[Relay]:
    def through(rest: list[Layer]) -> Handler:
        return (lambda request: rest[0](request, through(rest[1:]))) if rest else upstream

    class Connection(BaseHTTPRequestHandler):
        def answer(self) -> None:
            headers = {name.lower(): value for name, value in self.headers.items()}
            request = Request(self.command, self.path, headers, self.rfile.read(int(headers.get("content-length", 0))))
            response = through(list(running.layers))(request)
            running.seen.append((request, response.status))
            if response is HANG_UP:
                return
            length = {} if self.command == "HEAD" else {"content-length": str(len(response.body))}
            with suppress(ConnectionError):
                self.send_response_only(response.status)
                for name, value in (response.headers | length | {"connection": "close"}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else response.body)

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    class Listener(ThreadingHTTPServer):
        request_queue_size = 128

    with Listener(("127.0.0.1", port), Connection) as server:
        running = Relay(f"http://127.0.0.1:{server.server_port}", list(layers))
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield running
        finally:
            server.shutdown()


def forward(url: str) -> Handler:
    """Passes requests to the server at `url` with their headers as they are, so that signatures stay valid."""
    base = urlsplit(url)

    def send(request: Request) -> Response:
        connection = http.client.HTTPConnection(base.netloc, timeout=60)
        try:
            headers = {name: value for name, value in request.headers.items() if name != "content-length"}
            connection.request(request.method, base.path + request.target, request.body or None, headers)
            answer = connection.getresponse()
            kept = {name.lower(): value for name, value in answer.getheaders() if name.lower() != "transfer-encoding"}
            return Response(answer.status, answer.read(), kept)
        finally:
            connection.close()

    return send
