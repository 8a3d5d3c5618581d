"""The date that a response states for its page, found in the bytes without a parse."""

import re
from collections.abc import Iterator

from scrapy.http import Response

from scrapy_fedfresh.dates import DAY_S, date_span, http_date
from scrapy_fedfresh.model.estimator.stated_dates import is_plausible

# The names in schema.org's JSON-LD and microdata, and in Open Graph's meta tags.
_MODIFIED = (b"dateModified", b":modified_time")
_PUBLISHED = (b"datePublished", b":published_time")
# A list may date each of its entries, and the newest tend to come first.
_MOST_MENTIONS = 8
_LONGEST_TAG = 300
_EXACT_S = 60.0
_VAGUEST_S = 3 * DAY_S

_JSON_VALUE = re.compile(rb'\\?"\s{0,9}:\s{0,9}\\?"([^"\\]{4,60})')
_TAG_VALUE = re.compile(rb"""<[^<>]*?\s(?:content|datetime)=["']?([^"'<>=]{4,60})(?:["'>]|\s)""")


def stated_date(response: Response, fetched_at: float) -> float:
    """Return when a page says that it last changed, or 0.

    The page's own word comes first, since a deploy renews Last-Modified for every file.
    """
    # The site's clock may be behind ours, and the time of the response is still no date.
    now = min(_header_date(response, b"Date") or fetched_at, fetched_at)
    if at := _latest(response.body, _MODIFIED, now):
        return at
    if is_plausible(at := _header_date(response, b"Last-Modified"), now):
        return at
    return _latest(response.body, _PUBLISHED, now)


def _header_date(response: Response, name: bytes) -> float:
    value = response.headers.get(name)
    return http_date(value.decode("latin-1")) if value else 0.0


def _latest(body: bytes, names: tuple[bytes, ...], now: float) -> float:
    latest = 0.0
    for text in {text for name in names for text in _values(body, name)}:
        start, end = date_span(text.decode("latin-1")) or (0.0, 0.0)
        if is_plausible(start, now) and end < now and end - start <= _VAGUEST_S:
            # A time on the hour tells the model that it is known only to a day or so.
            at = start if end - start <= _EXACT_S else (start + end) / 2 // 3600 * 3600
            latest = max(latest, at)
    return latest


def _values(body: bytes, name: bytes) -> Iterator[bytes]:
    end = 0
    for _ in range(_MOST_MENTIONS):
        if (start := body.find(name, end)) < 0:
            return
        end = start + len(name)
        found = _JSON_VALUE.match(body, end)
        tag = body.rfind(b"<", max(start - _LONGEST_TAG, 0), start)
        if not found and tag >= 0 and b">" not in body[tag:start]:
            found = _TAG_VALUE.match(body, tag, end + _LONGEST_TAG)
        if found:
            yield found[1]
