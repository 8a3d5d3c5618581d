"""Requests as compact bytes, to be made again in a later run or by another worker.

Scrapy's ``request_from_dict`` is no use here: it imports any class, calls any attribute of the
spider and fetches any scheme that the data names.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from os.path import commonprefix
from typing import Any, NamedTuple

from scrapy import Request, Spider
from scrapy.spiders import CrawlSpider
from scrapy.utils.httpobj import urlparse_cached

from scrapy_fedfresh.crawl.rendering import has_open_page, without_results
from scrapy_fedfresh.crawl.scrapy_internals import (
    DEFAULT_CALLBACK,
    DELAY_META,
    PRIVATE_META,
    PROXY_FROM_ENVIRONMENT,
    RULE_METHODS,
    delay_meta,
)
from scrapy_fedfresh.crawl.serialisation.callbacks import (
    Methods,
    MissingCallback,
    OwnCode,
    RuleKey,
    Rules,
)
from scrapy_fedfresh.crawl.serialisation.values import (
    Unreadable,
    Unserialisable,
    class_path,
    loaded_class,
    pack,
    unpack,
)

__all__ = ["MissingCallback", "RequestCodec", "Unreadable", "Unserialisable"]

FORMAT = 1
MAX_BYTES = 1_000_000

_HTTP_URL = re.compile(r"https?://", re.IGNORECASE)
_ESCAPED_URL = re.compile(r"[!-~]+")
_METHOD = re.compile(r"[\w-]+", re.ASCII)
_RULE_META = frozenset({"rule", "rule_name", "link_text"})
# They are stored, but a change in them is no change in what the callback is given.
_OWN_META = ("fedfresh", "fedfresh_always", "fedfresh_importance", "fedfresh_version")
_NOT_USER_META = frozenset(
    {
        *PRIVATE_META,
        "cache_timestamp",
        "cached_response",
        *DELAY_META,
        "depth",
        "download_latency",
        *_OWN_META,
        "is_start_request",
        "redirect_reasons",
        "redirect_times",
        "redirect_ttl",
        "redirect_urls",
        "retry_times",
    }
)


class _Record(NamedTuple):
    """The stored form. The commonest fields come first, as unused ones at the end are cut."""

    format: int
    url: str
    callback: str | None = None
    depth: int | None = None
    #: How many bytes the Referer shares with the URL, and the rest of it.
    referer: list[Any] | None = None
    #: A :class:`RuleKey`. With no callback, it implies those of ``CrawlSpider``.
    rule: list[Any] | None = None
    link_text: str | None = None
    errback: str | None = None
    meta: dict[Any, Any] | None = None
    cb_kwargs: dict[str, Any] | None = None
    priority: int | None = None
    dont_filter: bool | None = None
    headers: dict[bytes, list[bytes]] | None = None
    cookies: Any = None
    method: str | None = None
    body: bytes | None = None
    flags: list[str] | None = None
    encoding: str | None = None
    #: The path of a subclass, its extra ``attributes``, and its instance dictionary.
    subclass: list[Any] | None = None


class RequestCodec:
    """Encodes and decodes the requests of one spider."""

    def __init__(self, spider: Spider) -> None:
        self._methods = Methods(spider)
        self._code = OwnCode(spider, self._methods)
        self._rules = Rules(spider) if isinstance(spider, CrawlSpider) else None
        self._not_user_meta = _NOT_USER_META | _RULE_META if self._rules else _NOT_USER_META

    def arguments(
        self, request: Request, added: Collection[str | bytes] = ()
    ) -> tuple[str, dict[str, Any]]:
        """Return a stable name of the callback, and the data that the spider passes to it.

        *added* holds the meta keys that middlewares put on the parent request, which a spider
        hands on when it copies ``response.meta``, and likewise the
        :func:`argument_key` of each argument.
        """
        name = (
            DEFAULT_CALLBACK if request.callback is None else self._methods.name(request.callback)
        )
        if request.errback is not None:
            self._methods.name(request.errback)
        if name == RULE_METHODS[0] and (rule := self._rule_key(request)):
            name = rule.action
        meta = self._user_meta(request, added)
        cb_kwargs = _user_arguments(request, added) if request.cb_kwargs else {}
        if meta or cb_kwargs:
            return name, {"cb_kwargs": cb_kwargs, "meta": meta}
        return name, {}

    def encode(self, request: Request, added: Collection[str | bytes] = ()) -> bytes:
        """Serialise *request*, less the meta keys (str) and headers (bytes) in *added*."""
        if not _HTTP_URL.match(request.url):
            raise Unserialisable(f"the scheme {request.url.partition(':')[0]!r} is not http(s)")
        fields = list(self._record(request, added))
        while fields[-1] is None:
            fields.pop()
        data = pack(fields, self._code)
        if len(data) > MAX_BYTES:
            raise Unserialisable(f"the request takes {len(data)} bytes, over {MAX_BYTES}")
        if type(request) is not Request:
            try:  # Only a trial shows whether the constructor takes the attributes back.
                self.decode(data)
            except Unreadable as error:
                raise Unserialisable(f"{type(request).__name__}: {error}") from error
        return data

    def decode(self, data: bytes, *, fallback: bool = False) -> Request:
        """Rebuild a request, or raise :exc:`Unreadable`.

        A callback, errback or rule that the spider has lost raises :exc:`MissingCallback`. With
        *fallback*, a crawl or sitemap rule that matches the URL stands in for the callback, and
        the errback is left out.
        """
        try:
            record = _read(data, self._code)
            request = _build(record)
            self._attach_callbacks(request, record, fallback)
        except Unreadable:
            raise
        except Exception as error:  # A subclass's constructor may raise anything.
            raise Unreadable(f"the request cannot be rebuilt: {error!r}") from error
        return request

    def for_url(self, url: str, callback: str) -> Request:
        """Make a request that the spider never yielded. A rule that matches gives its callback."""
        request = self.decode(pack([FORMAT, url, callback or None]), fallback=True)
        if not callback:
            self._attach_stand_in(request, None)
        return request

    def _rule_key(self, request: Request) -> RuleKey | None:
        return self._rules.key(request.meta.get("rule")) if self._rules else None

    def _user_meta(self, request: Request, added: Collection[str | bytes]) -> dict[Any, Any]:
        if self._not_user_meta.issuperset(request.meta):
            return {}
        if has_open_page(request):
            raise Unserialisable("its playwright_page is an open page of the browser")
        meta = {
            key: value
            for key, value in request.meta.items()
            if key not in self._not_user_meta
            and key not in added
            and not (isinstance(key, str) and key.startswith("_fedfresh"))
        }
        if PROXY_FROM_ENVIRONMENT in request.meta:
            meta.pop("proxy", None)
        if "download_slot" in meta and meta["download_slot"] == urlparse_cached(request).hostname:
            del meta["download_slot"]
        return without_results(meta)

    def _record(self, request: Request, added: Collection[str | bytes]) -> _Record:
        callback = None if request.callback is None else self._methods.name(request.callback)
        errback = None if request.errback is None else self._methods.name(request.errback)
        rule = self._rule_key(request)
        if rule and (callback, errback) == RULE_METHODS:
            callback = errback = None
        elif rule and callback is None:
            callback = ""  # Unlike None, this does not imply the rule's methods.
        meta = self._user_meta(request, added)
        meta.update((key, request.meta[key]) for key in _OWN_META if key in request.meta)
        meta.update(delay_meta(request))
        headers, referer = _split_headers(request, added)
        return _Record(
            format=FORMAT,
            url=request.url,
            callback=callback,
            depth=request.meta.get("depth"),
            referer=referer,
            rule=[rule.action, rule.extractor] if rule else None,
            link_text=request.meta.get("link_text") if self._rules else None,
            errback=errback,
            meta=meta or None,
            cb_kwargs=_user_arguments(request, added) or None,
            priority=int(request.priority) or None,
            dont_filter=request.dont_filter or None,
            headers=headers or None,
            cookies=request.cookies or None,
            method=None if request.method == "GET" else request.method,
            body=request.body or None,
            flags=request.flags or None,
            encoding=None if request.encoding == "utf-8" else request.encoding,
            subclass=None if type(request) is Request else _describe_subclass(request),
        )

    def _attach_callbacks(self, request: Request, record: _Record, fallback: bool) -> None:
        callback, errback = record.callback, record.errback
        rule = RuleKey(*record.rule) if record.rule else None
        if rule and callback is None:
            callback, errback = RULE_METHODS
        index = self._rules.index(rule, request.url) if self._rules and rule else None
        if self._rules and index is not None:
            request.meta.update(self._rules.meta(index))

        def find(name: str) -> Any:
            needs_rule = self._rules is not None and name in RULE_METHODS
            return None if needs_rule and index is None else self._methods.find(name)

        request.callback = find(callback) if callback else None
        request.errback = find(errback) if errback else None
        if callback and request.callback is None:
            if not (fallback and self._attach_stand_in(request, rule)):
                lost = f"rule {rule.action!r}" if rule else f"callback {callback!r}"
                raise MissingCallback(f"the spider has no {lost}")
        elif errback and request.errback is None and not fallback:
            raise MissingCallback(f"the spider has no errback {errback!r}")

    def _attach_stand_in(self, request: Request, rule: RuleKey | None) -> bool:
        index = self._rules.stand_in(rule, request.url) if self._rules else None
        if self._rules is None or index is None:
            request.callback = self._methods.for_sitemap_entry(request.url)
        else:
            request.meta.update(self._rules.meta(index))
            request.meta.setdefault("link_text", "")
            request.callback, request.errback = map(self._methods.find, RULE_METHODS)
        return request.callback is not None


def argument_key(name: str) -> str:
    """Name a key of ``cb_kwargs`` apart from the keys of ``meta``."""
    return f"cb_kwargs:{name}"


def _user_arguments(request: Request, added: Collection[str | bytes]) -> dict[str, Any]:
    return {name: x for name, x in request.cb_kwargs.items() if argument_key(name) not in added}


def _split_headers(
    request: Request, added: Collection[str | bytes]
) -> tuple[dict[bytes, list[bytes]], list[Any] | None]:
    left_out = {name.title() for name in added if isinstance(name, bytes)}
    headers = {name: values for name, values in request.headers.items() if name not in left_out}
    # The Referer is put back last, so taking it from elsewhere would reorder the headers.
    if next(reversed(headers), None) != b"Referer" or len(headers[b"Referer"]) != 1:
        return headers, None
    [referer] = headers.pop(b"Referer")
    shared = len(commonprefix([referer, request.url.encode()]))  # noqa: RUF071 (bytes are meant)
    return headers, [shared, referer[shared:]]


def _describe_subclass(request: Request) -> list[Any]:
    extra = [name for name in request.attributes if name not in Request.attributes]
    attributes = {name: getattr(request, name) for name in extra}
    # Many subclasses keep options on the instance without listing them in ``attributes``.
    state = {k: v for k, v in getattr(request, "__dict__", {}).items() if k not in attributes}
    return [class_path(type(request)), attributes, state]


def _read(data: bytes, code: OwnCode) -> _Record:
    if len(data) > MAX_BYTES:
        raise Unreadable(f"the request takes {len(data)} bytes, over {MAX_BYTES}")
    fields = unpack(data, code)
    if not (isinstance(fields, list) and fields and isinstance(fields[0], int)):
        raise Unreadable("the data is not a stored request")
    if fields[0] != FORMAT:
        raise Unreadable(f"the request has format {fields[0]}, and this version reads {FORMAT}")
    record = _Record(*fields)
    if not _HTTP_URL.match(record.url):
        raise Unreadable(f"the URL {record.url[:100]!r} is not http(s)")
    if record.method is not None and not _METHOD.fullmatch(record.method):
        raise Unreadable(f"{record.method[:100]!r} is not an HTTP method")
    return record


def _build(record: _Record) -> Request:
    cls, attributes, state = Request, {}, {}
    if record.subclass:
        path, attributes, state = record.subclass
        found = loaded_class(path)
        if not issubclass(found, Request):
            raise Unreadable(f"{path} is not a Request class")
        if unknown := attributes.keys() - (set(found.attributes) - set(Request.attributes)):
            raise Unreadable(f"{path} has no attribute {unknown.pop()!r}")
        cls = found
    meta = {**(record.meta or {})}
    if record.depth is not None:
        meta["depth"] = record.depth
    if record.link_text is not None:
        meta["link_text"] = record.link_text
    # The URL was escaped when the spider made the request, and a second time is slow.
    skip_escaping = "verbatim_url" not in meta and _ESCAPED_URL.fullmatch(record.url)
    request = cls(
        url=record.url,
        method=record.method or "GET",
        headers=record.headers,
        body=record.body,
        cookies=record.cookies,
        meta={**meta, "verbatim_url": True} if skip_escaping else meta,
        encoding=record.encoding or "utf-8",
        priority=record.priority or 0,
        dont_filter=bool(record.dont_filter),
        flags=record.flags,
        cb_kwargs=record.cb_kwargs,
        callback=None,
        errback=None,
        **attributes,
    )
    if skip_escaping:
        request.meta.pop("verbatim_url", None)
    if record.referer:
        shared, rest = record.referer
        request.headers[b"Referer"] = record.url.encode()[:shared] + rest
    if state:
        vars(request).update(state)
    return request
