"""The responses of a page and its steps as bytes, and the same responses made from those again."""

from collections import defaultdict, deque
from contextlib import suppress
from ipaddress import ip_address
from typing import Any, Self

import msgspec
from scrapy import Request
from scrapy.http import HtmlResponse, JsonResponse, Response, TextResponse, XmlResponse
from xxhash import xxh32_intdigest

from scrapy_fedfresh.crawl.credentials import names_a_credential
from scrapy_fedfresh.crawl.scrapy_internals import waive_delay
from scrapy_fedfresh.storage.responses import MOST_BYTES

#: In place of a step's key.
THE_PAGE = 0
# Their places are part of the stored format.
_CLASSES = (Response, TextResponse, HtmlResponse, XmlResponse, JsonResponse)
# They differ from one request to the next, and ask for nothing else.
PLAIN_HEADERS = frozenset({b"Referer", b"User-Agent"})
_PLAIN = (str, bytes, int, float, bool, type(None))


class _Stored(msgspec.Struct, array_like=True, gc=False):
    step: int
    kind: int
    status: int
    headers: dict[bytes, list[bytes]]
    encoding: str | None
    protocol: str | None
    address: str | None
    flags: list[str]
    meta: dict[str, Any]  # what downloader middlewares added to its request
    redirect: tuple[str, str] | None  # the method and the URL that the request ended with
    url: str | None  # unless it is the request's
    body: bytes


_DECODE = msgspec.msgpack.Decoder(tuple[int, list[_Stored]]).decode


def asking_digest(request: Request, inherited: list[str | bytes], seed: int) -> int:
    """Digest what may have the site answer otherwise for the same URL, such as a language."""
    if PLAIN_HEADERS.issuperset(request.headers) and not request.cookies:
        return seed
    cookies = request.cookies
    pairs = cookies.items() if isinstance(cookies, dict) else [(x["name"], x) for x in cookies]
    headers = (x for x in request.headers.items() if x[0] not in (*PLAIN_HEADERS, *inherited))
    own = [ascii((name, names_a_credential(name) or x)) for name, x in (*headers, *pairs)]
    return xxh32_intdigest("".join(sorted(own)).encode(), seed) if own else seed


class Recording:
    """Collects the responses of a visit, unless one cannot be made again just as it is."""

    def __init__(self, asking: int) -> None:
        self.is_faithful = True
        self._asking = asking
        self._bytes = 0
        self._responses: list[_Stored] = []

    def add(self, step: int, response: Response, added: dict[str | bytes, object]) -> None:
        """``added`` is what middlewares have put on the request, in its meta and its headers."""
        meta = {
            name: value
            for name, value in added.items()
            if isinstance(name, str) and not (name.startswith("_") or names_a_credential(name))
        }
        self._bytes += len(response.body)
        self.is_faithful &= self._bytes < MOST_BYTES and type(response) in _CLASSES
        self.is_faithful &= all(map(_is_plain, meta.values())) and "body_file" not in response.meta
        if self.is_faithful:
            self._responses.append(_stored(step, response, meta))
        else:
            self._responses.clear()

    def pack(self) -> bytes | None:
        with suppress(OverflowError, UnicodeError):
            data = msgspec.msgpack.encode((self._asking, self._responses))
            if self.is_faithful and len(data) < MOST_BYTES:
                return data
        return None


class StoredResponses:
    """Gives out each response of a page once, in the order in which they came."""

    def __init__(self, responses: list[_Stored]) -> None:
        self._by_step: defaultdict[int, deque[_Stored]] = defaultdict(deque)
        for response in responses:
            self._by_step[response.step].append(response)

    @classmethod
    def unpack(cls, data: bytes | None, asking: int) -> Self | None:
        """Return None unless they can be read, and were asked for in this way."""
        with suppress(msgspec.DecodeError, UnicodeError):
            asked, responses = _DECODE(data or b"")
            is_readable = all(0 <= x.kind < len(_CLASSES) for x in responses)
            if asked == asking and is_readable and any(x.step == THE_PAGE for x in responses):
                return cls(responses)
        return None

    @property
    def is_used_up(self) -> bool:
        return not any(self._by_step.values())

    def answer(self, step: int, request: Request, fetched_at: float) -> Response | None:
        """Return the next response of a step. Its request is as the downloader would leave it."""
        if not (left := self._by_step.get(step)):
            return None
        stored = left.popleft()
        if stored.redirect and stored.redirect != (request.method, request.url):
            method, url = stored.redirect
            request = request.replace(url=url, method=method, body=request.body * (method != "GET"))
        waive_delay(request)
        request.meta.update(stored.meta, fedfresh_fetched_at=fetched_at)
        options: dict[str, Any] = {"encoding": stored.encoding} if stored.encoding else {}
        return _CLASSES[stored.kind](
            url=stored.url or request.url,
            status=stored.status,
            headers=stored.headers,
            body=stored.body,
            flags=[*stored.flags, "reused"],
            request=request,
            ip_address=ip_address(stored.address) if stored.address else None,
            protocol=stored.protocol,
            **options,
        )


def _stored(step: int, response: Response, meta: dict[str, Any]) -> _Stored:
    request = response.request
    assert request is not None
    headers = dict.items(response.headers)  # Scrapy's own view is slow
    return _Stored(
        step,
        _CLASSES.index(type(response)),
        response.status,
        {name: values for name, values in headers if not names_a_credential(name)},
        response.encoding if isinstance(response, TextResponse) else None,
        response.protocol,
        str(response.ip_address) if response.ip_address else None,
        [flag for flag in response.flags if flag != "cached"],
        meta,
        (request.method, request.url) if "redirect_urls" in request.meta else None,
        None if response.url == request.url else response.url,
        response.body,
    )


def _is_plain(value: object) -> bool:
    if type(value) is list:
        return all(map(_is_plain, value))
    if type(value) is dict:
        return all(type(name) is str and _is_plain(x) for name, x in value.items())
    return type(value) in _PLAIN
