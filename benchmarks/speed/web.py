"""Shops on one loopback server, which also answers as the proxy for any number of made-up hosts."""

import asyncio
import re
import threading
from contextlib import contextmanager

LINKS = 30
PAGE_BYTES = 30_000
_NUMBER = re.compile(rb"item-(\d+)")
_FILLER = '<div class="note"><h3>Details</h3><p>Made of oak, and <b>sent</b> in a day.</p></div>\n'


def path_of(number):
    return f"/catalogue/shelf-{chr(97 + number % 7)}/oak-table-item-{number:08d}.html"


def url_of(number, hosts):
    """Return a page's address on one of many hosts. All are of one length."""
    return f"http://www.shop{number % hosts:05d}.test{path_of(number)}"


def page(number, pages, hosts, size_bytes, price, back_links=True):
    """Pages form a tree with five branches, and their other links go back to lower numbers."""
    children = range(5 * number + 1, min(5 * number + 6, pages))
    others = ((number * 7919 + step * 104_729) % (number + 1) for step in range(LINKS))
    targets = [*children, *(others if back_links else ())][:LINKS] if size_bytes else []
    addresses = (url_of(target, hosts) if hosts else path_of(target) for target in targets)
    links = "".join(f'<li><a href="{address}">Oak table</a></li>\n' for address in addresses)
    head = f'<html><body><h1>Table {number}</h1><p class="price">{price}</p><ul>{links}</ul>'
    return (head + _FILLER * ((size_bytes - len(head)) // len(_FILLER)) + "</body></html>").encode()


@contextmanager
def serving(pages, *, hosts=0, size_bytes=PAGE_BYTES, etags=False, back_links=True):
    """Give the server's address. A page has no links if ``size_bytes`` is 0."""

    def answer(request):
        number = int(_NUMBER.search(request)[1])
        etag = b'ETag: "%d"\r\n' % number if etags else b""
        if b'If-None-Match: "%d"' % number in request:
            return b"HTTP/1.1 304 Not Modified\r\n%b\r\n" % etag
        # One page in five has a price other than the one in a built state.
        body = page(number, pages, hosts, size_bytes, 10 + (number // 7 % 5 == 0), back_links)
        head = b"HTTP/1.1 200 OK\r\n%bContent-Type: text/html\r\nContent-Length: %d\r\n\r\n"
        return head % (etag, len(body)) + body

    with answering(answer) as address:
        yield address


@contextmanager
def answering(answer):
    """Give the address of a server that turns each request's bytes into a response's."""

    class Connection(asyncio.Protocol):
        def connection_made(self, transport):
            self._transport, self._data = transport, b""

        def data_received(self, data):
            self._data += data
            if self._data.endswith(b"\r\n\r\n"):
                self._transport.write(answer(self._data))
                self._data = b""

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(loop.create_server(Connection, "127.0.0.1", 0))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        server.close()
        loop.close()
