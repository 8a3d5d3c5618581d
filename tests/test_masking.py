import logging

import pytest
from msgspec.msgpack import decode

from scrapy_fedfresh.masking import masked
from scrapy_fedfresh.storage.items import Event, encode


@pytest.mark.parametrize(
    "form",
    [
        "http://me:{}@shop.example/a@b",
        "https://{}@shop.example/",
        "http://shop.example/?page=2&api_key={}&size=9#top",
        "http://shop.example/?key={0}&X-Amz-Signature={0}&accessToken={0}",
        "http://shop.example/a;client_secret={0}#access_token={0}",
        "http://shop.example/?next=%2Fa%3Fapikey%3D{}",
        "It failed (first seen at http://shop.example/?password={}).",
    ],
)
def test_credentials_are_masked(form):
    assert masked(form.format("hu'sh.1")) == masked(form.format("***")) == form.format("***")


def test_what_tells_pages_apart_is_kept():
    url = "http://shop.example:81/@me?author=a@b.c&keyword=x&sort_key=1&pageToken=7&api_key="
    assert masked(url) == url


def test_an_event_of_an_earlier_release_is_masked_as_it_is_read():
    stored = encode([1, 0.0, "add", "a", "http://me:hush@shop.example/", None, b"", [], 0])
    assert decode(stored, type=Event).url == "http://me:***@shop.example/"


def test_only_our_own_log_is_masked_and_its_tracebacks_too(caplog):
    url = "http://shop.example/?token=hush"
    logging.getLogger("scrapy_fedfresh.any").warning("At %s", url, exc_info=ValueError(url))
    assert caplog.text.count("token=***") == 2
    logging.getLogger("shop").warning("At %s", url)
    assert caplog.text.count("hush") == 1
