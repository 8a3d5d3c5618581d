"""The shop's pages over HTTP/1.1, with a record of who was served what and when."""

import contextlib
import threading
import time
import zlib
from collections.abc import Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

from localshop.catalogue import Product
from localshop.measure import Fetch

_PRODUCTS_PER_PAGE = 30


class Shop(ThreadingHTTPServer):
    """Serves from a thread inside ``with``. Its clock starts at the first request for a page."""

    request_queue_size = 128

    def __init__(self, products: Sequence[Product], port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self._products = {f"/product/{product.number}": product for product in products}
        self._lock = threading.Lock()
        self._fetches: list[Fetch] = []
        self._opened_at = 0.0

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def now_s(self) -> float:
        return time.monotonic() - self._opened_at if self._fetches else 0.0

    def fetches(self, visitor: str | None = None) -> list[Fetch]:
        with self._lock:
            return [fetch for fetch in self._fetches if visitor in (None, fetch.visitor)]

    def visit(self, path: str, visitor: str) -> str | None:
        """Record a fetch, and return the page as it is now."""
        product = self._products.get(path)
        with self._lock:
            if not self._fetches:
                self._opened_at = time.monotonic()
            now_s = self.now_s()
            self._fetches.append(Fetch(now_s, product.number if product else None, visitor))
            if product and now_s < product.leaves_s:
                return _product_page(product, product.version_at(now_s))
        return _listings([x for x in self._products.values() if now_s < x.leaves_s]).get(path)


class _Handler(BaseHTTPRequestHandler):
    server: Shop
    protocol_version = "HTTP/1.1"
    # Headers and body are written apart, which would otherwise stall each answer by 40 ms.
    disable_nagle_algorithm = True

    def handle(self) -> None:
        # A crawler that stops may drop its connections.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        if self.path == "/robots.txt":
            self._send("User-agent: *\nDisallow: /basket\n", "text/plain")
        elif page := self.server.visit(self.path, self.headers.get("User-Agent", "")):
            self._send(page, "text/html")
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def log_message(self, *_: object) -> None:
        """Keep the terminal for the results."""

    def _send(self, text: str, content_type: str) -> None:
        body = text.encode()
        etag = f'"{zlib.crc32(body):08x}"'
        unchanged = self.headers["If-None-Match"] == etag
        self.send_response(HTTPStatus.NOT_MODIFIED if unchanged else HTTPStatus.OK)
        self.send_header("ETag", etag)
        if unchanged:
            self.end_headers()
            return
        self.send_header("Content-Type", f"{content_type}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def _listings(products: Sequence[Product]) -> dict[str, str]:
    pages = {}
    for page, first in enumerate(range(0, len(products), _PRODUCTS_PER_PAGE), 1):
        links = "".join(
            f'<li><a class="product" href="/product/{product.number}">{product.name}</a></li>'
            for product in products[first : first + _PRODUCTS_PER_PAGE]
        )
        more = first + _PRODUCTS_PER_PAGE < len(products)
        onward = f'<a rel="next" href="/page/{page + 1}">Next</a>' if more else ""
        pages[f"/page/{page}" if first else "/"] = _page("Catalogue", f"<ul>{links}</ul>{onward}")
    return pages


def _product_page(product: Product, version: int) -> str:
    # A price may come round again; the count of sales makes every version differ.
    return _page(
        product.name,
        f'<p>€<span class="price">{product.price(version):.2f}</span></p>'
        f'<p><span class="sold">{version}</span> sold</p><a href="/">Catalogue</a>',
    )


def _page(title: str, content: str) -> str:
    return f"<!doctype html><title>{title}</title><main><h1>{title}</h1>{content}</main>"
