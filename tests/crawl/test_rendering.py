import pytest
from scrapy import FormRequest, Request

from scrapy_fedfresh.crawl.rendering import is_rendered

URL = "https://shop.example/"


class SeleniumRequest(Request):
    pass


@pytest.mark.parametrize(
    ("meta", "rendered"),
    [
        ({"playwright": True}, True),
        ({"zyte_api_automap": {}}, True),
        ({"download_slot": "zyte-api@shop.example"}, True),
        ({"splash": {"args": {}}}, True),
        ({"playwright": False, "zyte_api": None, "download_slot": "a", 1: 2}, False),
    ],
)
def test_meta_shows_that_a_request_is_rendered(meta, rendered):
    assert is_rendered(Request(URL, meta=meta)) is rendered


def test_so_may_its_class():
    assert is_rendered(type("Own", (SeleniumRequest,), {})(URL))
    assert not is_rendered(FormRequest(URL))
