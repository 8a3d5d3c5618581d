"""A loopback site whose pages a test sets, and which logs every request."""

import socketserver
import threading
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler

from tests.harness.shop import links_html, product_html


@dataclass
class Hit:
    """A request as the site saw it. *time_s* is on the monotonic clock."""

    time_s: float
    site: "Site"
    method: str
    path: str
    headers: Message = field(repr=False)
    body: bytes
    status: int | None = None

    @property
    def conditional(self):
        return "If-None-Match" in self.headers or "If-Modified-Since" in self.headers


@dataclass
class Reply:
    """A response. An *etag* of True is derived from the body; a matching request gets a 304."""

    body: str | bytes = ""
    status: int = 200
    headers: dict = field(default_factory=dict)
    etag: str | bool = False
    content_type: str = "text/html; charset=utf-8"
    delay_s: float = 0
    sent_bytes: int | None = None  # of the body, after which the connection is closed

    def render(self, hit):
        body = self.body.encode() if isinstance(self.body, str) else self.body
        headers = {"Content-Type": self.content_type, **self.headers}
        if self.etag:
            headers["ETag"] = f'"{zlib.crc32(body) if self.etag is True else self.etag}"'
        validator, condition = "ETag", "If-None-Match"
        if condition not in hit.headers:
            validator, condition = "Last-Modified", "If-Modified-Since"
        if validator in headers and hit.headers[condition] == headers[validator]:
            return 304, headers, b""
        return self.status, {**headers, "Content-Length": len(body)}, body


class Site(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, address, hits):
        super().__init__((address, 0), _Handler)
        self.url = f"http://{address}:{self.server_address[1]}"
        self.hits = hits
        self._routes = {}
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __repr__(self):
        return self.url

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def route(self, path, handler):
        """Answer *path*, with any query, by ``handler(hit) -> Reply``."""
        self._routes[path] = handler

    def page(self, path, body="", **reply):
        self.route(path, lambda hit: Reply(body, **reply))

    def links(self, path, targets, **reply):
        self.page(path, links_html(targets), **reply)

    def product(self, path, price, **reply):
        self.page(path, product_html(path, price), **reply)

    def shop(self, prices, **reply):
        """Serve a product at each path in *prices*, and a home page that links to them all."""
        self.links("/", prices)
        for path, price in prices.items():
            self.product(path, price, **reply)

    def redirect(self, path, target, status=302):
        self.page(path, status=status, headers={"Location": target})

    def hang_up(self, path):
        """Close the connection on a request for *path*, with no answer."""

        def handler(hit):
            raise ConnectionError

        self.route(path, handler)

    def answer(self, hit):
        handler = self._routes.get(hit.path) or self._routes.get(hit.path.partition("?")[0])
        return handler(hit) if handler else Reply(f"There is no {hit.path}", status=404)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # Crawls get killed.
            super().handle()

    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        hit = Hit(time.monotonic(), self.server, self.command, self.path, self.headers, sent)
        self.server.hits.append(hit)
        reply = self.server.answer(hit)
        time.sleep(reply.delay_s)
        hit.status, headers, body = reply.render(hit)
        self.send_response(hit.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: reply.sent_bytes])
        self.close_connection |= reply.sent_bytes is not None

    def do_POST(self):
        self.do_GET()

    def log_message(self, *args):
        """Stay quiet: the hits are the log."""
