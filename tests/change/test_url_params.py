from urllib.parse import urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.change.url_params import without_params


@pytest.mark.parametrize(
    ("text", "rest"),
    [
        ("/p;sid=1?a=2#top", "/p?a=2#top"),
        ('<a href="/p?sid=1&amp;a=2">', '<a href="/p?a=2">'),
        ("See /p?sid=1 and /q?a=1&sid=2 too", "See /p and /q?a=1 too"),
        ("/sid=1?xsid=2&a=sid=3", "/sid=1?xsid=2&a=sid=3"),
    ],
)
def test_only_the_named_parameters_go(text, rest):
    assert without_params(text, ("sid",)) == rest


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.tuples(st.sampled_from(["a", "ab", "b", "c.d"]), st.text()), max_size=5))
def test_a_url_becomes_the_one_that_never_had_them(pairs):
    def url(pairs):
        return f"https://example.org/p?{urlencode(pairs)}".removesuffix("?")

    kept = [pair for pair in pairs if pair[0] not in ("a", "c.d")]
    assert without_params(url(pairs), ("a", "c.d")) == url(kept)
