from contextlib import suppress
from decimal import Decimal
from os.path import join
from types import SimpleNamespace

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scrapy import FormRequest, Request, Spider
from scrapy.http import JsonRequest

from scrapy_fedfresh.crawl.serialisation.requests import (
    MissingCallback,
    RequestCodec,
    Unreadable,
    Unserialisable,
    argument_key,
)
from scrapy_fedfresh.crawl.serialisation.values import pack

URL = "https://shop.example/catalogue/item/1"


class Shop(Spider):
    name = "shop"

    def detail(self, response, **kwargs): ...
    def failed(self, failure): ...


class BrowserRequest(Request):
    def __init__(self, *args, wait_s=0, **kwargs):
        super().__init__(*args, **kwargs)
        self.wait_s = wait_s


class SearchRequest(Request):
    def __init__(self, word):
        super().__init__(f"{URL}?q={word}")


spider = Shop()
codec = RequestCodec(spider)
FULL = Request(
    URL + "?q=é",
    spider.detail,
    method="POST",
    headers={"Referer": URL, "X-Many": ["1", "2"], "Accept": None},
    body=b"\xff",
    cookies=[{"name": "currency", "value": "EUR"}],
    meta={"depth": 0, "fedfresh": True, "rule": "mine", "link_text": None, 1: (2, 3)},
    encoding="latin-1",
    priority=-3,
    dont_filter=True,
    errback=spider.failed,
    flags=["seed"],
    cb_kwargs={"price": Decimal("9.99")},
)


@pytest.mark.parametrize(
    "original",
    [
        FULL,
        Request(URL),
        Request(URL, headers={"Referer": None}),
        Request(URL + "/é |", meta={"verbatim_url": True}),
        FormRequest(URL, formdata={"page": "2"}),
        JsonRequest(URL, data={"page": 2}, dumps_kwargs={"indent": 1}),
    ],
)
def test_a_request_comes_back_whole(original):
    request = codec.decode(codec.encode(original))
    no_id = {"id": None}  # since Scrapy 2.20, no two requests have the same
    assert request.to_dict(spider=spider) | no_id == original.to_dict(spider=spider) | no_id
    assert list(request.headers) == list(original.headers)


def test_a_subclass_keeps_options_that_it_does_not_declare():
    assert codec.decode(codec.encode(BrowserRequest(URL, wait_s=3))).wait_s == 3


@settings(derandomize=True, deadline=None)
@given(st.text(), st.text())
def test_any_url_and_referer_come_back(path, referer_path):
    original = Request(f"{URL}/{path}", headers={"Referer": f"{URL}/{referer_path}"})
    request = codec.decode(codec.encode(original))
    assert (request.url, request.headers, request.meta) == (original.url, original.headers, {})


def test_a_plain_link_takes_little_more_than_its_url():
    headers = {"Referer": "https://shop.example/catalogue/2"}
    request = Request(URL, spider.detail, headers=headers, meta={"depth": 2})
    assert len(codec.encode(request)) <= len(URL) + 20


def test_what_middlewares_added_is_neither_an_argument_nor_stored():
    meta = {
        "depth": 2,
        "retry_times": 1,
        "redirect_urls": [URL],
        "download_slot": "shop.example",
        "download_timeout": 180,
        "proxy": "http://proxy.example",
        "_scheme_proxy": True,
        "_fedfresh_visit": object(),
    }
    request = Request(URL, spider.detail, meta=meta, headers={"Authorization": "secret"})
    added = {"download_timeout", b"authorization"}
    assert codec.arguments(request, added) == ("detail", {})
    stored = codec.decode(codec.encode(request, added))
    assert (stored.meta, stored.headers) == ({"depth": 2}, {})


def test_what_the_spider_passes_is_an_argument():
    meta = {"download_slot": "api", "proxy": "http://proxy.example"}
    request = Request(URL, meta={**meta, "depth": 1, "fedfresh": True}, cb_kwargs={"price": 5})
    assert codec.arguments(request) == ("_parse", {"cb_kwargs": {"price": 5}, "meta": meta})


@pytest.mark.parametrize("role", ["callback", "errback"])
@pytest.mark.parametrize("operation", [codec.arguments, codec.encode])
def test_a_lambda_is_unserialisable(role, operation):
    with pytest.raises(Unserialisable, match="lambda"):
        operation(Request(URL, **{role: lambda response: None}))


@pytest.mark.parametrize(
    ("original", "cause"),
    [
        (Request("data:,hello"), "scheme 'data'"),
        (Request(URL, body=bytes(1_000_001)), "bytes"),
        (Request(URL, meta={"lock": object()}), "type object"),
        (SearchRequest("tea"), "SearchRequest"),
    ],
)
def test_a_request_that_could_not_be_rebuilt_is_unserialisable(original, cause):
    with pytest.raises(Unserialisable, match=cause):
        codec.encode(original)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "malformed"),
        (pack({"url": URL}), "not a stored request"),
        (pack([2, URL]), "format 2"),
        (pack([1, "file:///notes.txt"]), "not http"),
        (pack([1, URL, "close"]), "no callback 'close'"),
        (pack([1, URL, *[None] * 12, "GET /"]), "not an HTTP method"),
        (pack([1, URL, *[None] * 16, ["builtins:dict", {}, {}]]), "not a Request class"),
        (pack([1, URL, *[None] * 16, ["this:Request", {}, {}]]), "not a loaded class"),
        pytest.param(bytes(1_000_001), "bytes", id="oversized"),
    ],
)
def test_bad_data_is_unreadable_and_the_cause_is_named(data, cause):
    with pytest.raises(Unreadable, match=cause):
        codec.decode(data)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.integers(0, len(codec.encode(FULL)) - 1), st.integers(0, 255))
def test_damaged_data_is_unreadable_or_an_http_request(position, byte):
    data = bytearray(codec.encode(FULL))
    data[position] = byte
    with suppress(Unreadable):
        assert codec.decode(bytes(data)).url.lower().startswith("http")


def test_a_renamed_callback_has_no_stand_in_on_a_plain_spider():
    with pytest.raises(MissingCallback, match="'detail'"):
        RequestCodec(Spider("shop")).decode(codec.encode(FULL), fallback=True)


def test_a_renamed_errback_is_left_out_on_request():
    data = codec.encode(Request(URL, errback=spider.failed))
    edited = RequestCodec(Spider("shop"))
    with pytest.raises(MissingCallback, match="errback 'failed'"):
        edited.decode(data)
    assert edited.decode(data, fallback=True).errback is None


async def scroll(page): ...


def test_meta_may_refer_to_the_spiders_own_code():
    meta = {"on_load": spider.detail, "steps": [scroll], "inject": [BrowserRequest]}
    assert codec.decode(codec.encode(Request(URL, meta=meta))).meta == meta


@pytest.mark.parametrize("code", [join, Decimal, lambda: 1, Shop().detail])
def test_a_reference_to_other_code_is_refused(code):
    with pytest.raises(Unserialisable):
        codec.encode(Request(URL, meta={"call": code}))


@pytest.mark.parametrize("name", ["posixpath:join", f"{__name__}:join", f"{__name__}:URL", "close"])
def test_stored_data_cannot_name_other_code(name):
    meta = {"call": msgpack.ExtType(13, msgpack.packb([name]))}
    with pytest.raises(Unreadable, match="has no"):
        codec.decode(msgpack.packb([1, URL, *[None] * 6, meta]))


@pytest.mark.parametrize("holder", [list, lambda methods: dict(enumerate(methods))])
def test_page_methods_are_stored_without_the_results_of_an_earlier_request(holder):
    def request(result):
        method = SimpleNamespace(method="click", result=result)
        return Request(URL, meta={"playwright_page_methods": holder([method])})

    used = request(object())
    assert codec.decode(codec.encode(used)).meta == request(None).meta
    assert codec.arguments(used) == codec.arguments(request(None))
    assert used.meta["playwright_page_methods"][0].result is not None


def test_an_open_browser_page_is_refused_although_a_middleware_added_it():
    def request(*, closed):
        return Request(URL, meta={"playwright_page": SimpleNamespace(is_closed=lambda: closed)})

    with pytest.raises(Unserialisable, match="open page"):
        codec.arguments(request(closed=False), ["playwright_page"])
    assert codec.arguments(request(closed=True), ["playwright_page"])[1] == {}


def test_arguments_that_a_middleware_added_are_left_out():
    request = Request(URL, spider.detail, cb_kwargs={"page": object(), "n": 1}, meta={"page": 2})
    rebuilt = codec.decode(codec.encode(request, [argument_key("page")]))
    assert (rebuilt.cb_kwargs, rebuilt.meta) == ({"n": 1}, {"page": 2})
