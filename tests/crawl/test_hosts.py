import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scrapy.http import Headers

from scrapy_fedfresh.crawl.hosts import LONGEST_RETRY_AFTER_S, retry_after_s

NOON = 1_767_268_800  # Thu, 01 Jan 2026 12:00:00 GMT


@pytest.mark.parametrize(
    ("headers", "wait_s"),
    [
        ({"Retry-After": " 120 "}, 120),
        ({"Retry-After": "Thu, 01 Jan 2026 12:01:00 GMT"}, 60),
        ({"Retry-After": "Thursday, 01-Jan-26 12:01:00 GMT"}, 60),
        ({"Retry-After": "Thu Jan  1 12:01:00 2026"}, 60),
        ({"Retry-After": "1 Jan 2026 11:01:00 GMT", "Date": "1 Jan 2026 11:00:00 GMT"}, 60),
        ({"Retry-After": "Thu, 01 Jan 2026 11:00:00 GMT"}, 0),
        ({"Retry-After": "soon"}, 0),
        ({"Retry-After": "nan"}, 0),
        ({}, 0),
    ],
)
def test_retry_after_is_read_in_seconds_or_as_a_date(headers, wait_s):
    assert retry_after_s(Headers(headers), NOON) == wait_s


@settings(derandomize=True, deadline=None)
@given(st.binary(), st.binary())
def test_any_retry_after_gives_a_bounded_wait(value, date):
    headers = Headers({"Retry-After": value, "Date": date})
    assert 0 <= retry_after_s(headers, NOON) <= LONGEST_RETRY_AFTER_S
