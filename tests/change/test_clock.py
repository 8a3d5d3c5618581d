import time
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from email.utils import formatdate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.change.clock import matches_clock

NOW = datetime(2025, 3, 7, 21, 14, 37, 250_000, UTC).timestamp()
FORMATS = [
    "%Y-%m-%d",
    "%Y-%m-%d %H:%M",
    "%Y-%m-%dT%H:%M:%S.%fZ",
    "%Y-%m-%d_%H-%M-%S",
    "%Y/%m/%d %H:%M:%S",
    "%d/%m/%Y, %H:%M:%S",
    "%d-%m-%Y",
    "%m/%d/%y %I:%M %p",
    "%d.%m.%Y",
    "%d-%b-%y",
    "%A, %B %d, %Y at %H:%M",
    "%Y%m%d",
    "%Y%m%d%H%M%S",
    "%Y%m%d_%H%M%S",
    "%H:%M:%S",
    "%c",
]


@pytest.fixture(autouse=True, params=["UTC", "IST-5:30"])
def local_zone(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield
    time.tzset()


def readings(at):
    utc = datetime.fromtimestamp(at, UTC)
    local = utc.astimezone()
    far = utc.astimezone(timezone(timedelta(hours=-8)))
    yield from (at, int(at), round(at), int(at * 1e3), int(at * 1e9), Decimal(at), at // 60 * 60)
    yield from (str(at), str(int(at * 1e3)), formatdate(at), formatdate(at, usegmt=True), [at])
    yield from (far, far.isoformat(), far.strftime("%a, %d %b %Y %H:%M:%S %z"))
    yield local.strftime("%Y-%m-%d %H:%M:%S %Z")
    for moment in (utc.replace(tzinfo=None), local.replace(tzinfo=None)):
        yield from (moment, moment.date(), moment.replace(second=0, microsecond=0), str(moment))
        yield from map(moment.strftime, FORMATS)
    yield local.strftime("%Y-%m-%dT%H:%M:%SZ")


def test_every_common_form_of_the_clock_matches():
    assert [value for value in readings(NOW) if not matches_clock(value, NOW, NOW)] == []


def test_no_form_of_another_time_matches():
    earlier = NOW - 3 * 86_400 - 200
    assert [value for value in readings(earlier) if matches_clock(value, NOW, NOW)] == []


@pytest.mark.parametrize(
    "value",
    [19.99, "2025", 20250307, int(NOW) - 3, "1.2.3", "99:99", "/2025/03/07/news", float("nan")],
)
def test_prices_ids_and_urls_are_not_clocks(value):
    assert not matches_clock(value, NOW, NOW)


@settings(derandomize=True, deadline=None, database=None)
@given(st.text("0123456789-:/. TZ+", max_size=30) | st.text() | st.floats() | st.integers())
def test_any_value_gets_an_answer(value):
    assert matches_clock(value, NOW, NOW) in (True, False)
