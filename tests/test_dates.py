from datetime import UTC, datetime, timedelta, timezone
from email.utils import format_datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.dates import date_span, http_date

HOUR, DAY = 3_600, 86_400
MIDNIGHT = datetime(2026, 3, 4, tzinfo=UTC).timestamp()
TEN = MIDNIGHT + 10 * HOUR
SPELLINGS = [
    datetime.isoformat,
    str,
    format_datetime,
    lambda moment: moment.isoformat(timespec="minutes"),
    lambda moment: moment.replace(tzinfo=None).isoformat(),
    *(
        lambda moment, form=form: moment.strftime(form)
        for form in (
            "%Y",
            "%Y-%m",
            "%Y-%m-%d",
            "%Y-%m-%d%z",
            "%d %b %y %H:%M %z",
            "%Y%m%dT%H%M%S%z",
        )
    ),
]


@settings(derandomize=True, deadline=None, max_examples=400)
@given(
    moment=st.datetimes(datetime(1971, 1, 2), datetime(2049, 1, 1)),  # noqa: DTZ001
    quarter_hours=st.integers(-48, 56),
    spell=st.sampled_from(SPELLINGS),
)
def test_a_moment_lies_in_the_span_of_each_spelling(moment, quarter_hours, spell):
    moment = moment.replace(tzinfo=timezone(timedelta(minutes=15 * quarter_hours)))
    at, until = date_span(spell(moment))
    assert at - 1e-6 <= moment.timestamp() <= until + 1e-6


@pytest.mark.parametrize(
    ("text", "at", "length"),
    [
        ("2026-03-04T10:00:00Z", TEN, 1),
        (" 2026-03-04t11:00+01:00\n", TEN, 60),
        ("2026-03-04T10:00:00.25Z", TEN + 0.25, 0.01),
        ("2026-03-04 10:00:00 UTC", TEN, 1),
        ("2026-03-03T24:00:00Z", MIDNIGHT, 1),
        ("2026-03-03T23:59:60Z", MIDNIGHT, 1),
        ("mer. 4 mars 2026 11:00 +0100", TEN, 60),
        ("2026-03-04Z", MIDNIGHT, DAY),
        ("Wed, 04 Mar 2026 05:00:00 EST", TEN, 1),
        ("Wednesday,4 March 26 11:00 +0100 (CET)", TEN, 60),
        ("Wed Mar 04 2026 11:00:00 GMT+0100", TEN, 1),
        ("March 4th, 2026 at 10:00 PM GMT", TEN + 12 * HOUR, 60),
        (f"{TEN:.0f}", TEN, 1),
        ("2026-03-04", MIDNIGHT - 14 * HOUR, DAY + 26 * HOUR),
        ("14/03/2026", MIDNIGHT + 10 * DAY - 14 * HOUR, DAY + 26 * HOUR),
        ("03/14/2026", MIDNIGHT + 10 * DAY - 14 * HOUR, DAY + 26 * HOUR),
        ("2026-03", MIDNIGHT - 3 * DAY - 14 * HOUR, 31 * DAY + 26 * HOUR),
        ("2026-03-04T10:00:00", TEN - 14 * HOUR, 1 + 26 * HOUR),
        ("Wed, 04 Mar 2026 10:00:00 IST", TEN - 14 * HOUR, 1 + 26 * HOUR),
    ],
)
def test_a_span_is_as_wide_as_the_text_leaves_open(text, at, length):
    assert date_span(text) == pytest.approx((at, at + length), abs=1e-6, rel=0)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "yesterday",
        "0000-00-00",
        "0001-01-01T00:00:00",
        "1970-01-01T01:00:00+01:00",
        "2026-02-30",
        "2026-13",
        "2026-00",
        "03/04/2026",
        "2026-03-04T25:00Z",
        "2026-03-04T10:61Z",
        "2026-03-04T10:00+30:00",
        "4 Foo 2026",
        "14/03/26",
        "Wed Mar 04",
        "Wed Mar 2026",
    ],
)
def test_what_is_invalid_a_placeholder_or_ambiguous_has_no_span(text):
    assert date_span(text) is None


@pytest.mark.parametrize(
    ("text", "at"),
    [
        ("Wed, 04 Mar 2026 10:00:00 GMT", TEN),
        ("Wednesday, 04-Mar-26 10:00:00 GMT", TEN),
        ("Wed Mar  4 10:00:00 2026", TEN),
        ("Wed, 04 Mar 99999999999 10:00:00 GMT", 0),
        ("soon", 0),
    ],
)
def test_an_http_date_has_three_forms(text, at):
    assert http_date(text) == at


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(["2026", "4", "14", "99999", "mar", "inf", "h", "²", *"-/.:, tz"])))
def test_any_text_has_a_sound_span_or_none(pieces):
    span = date_span("".join(pieces))
    assert span is None or 0 < span[0] < span[1]
