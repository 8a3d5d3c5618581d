"""A place in a log, given as a cursor, a time or a duration ago."""

from contextlib import suppress
from time import time

from scrapy_fedfresh.dates import parse_time
from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.settings import parse_duration

#: An event's time is rounded when it is printed, and must still name that event.
ROUNDING_S = 1e-6
# No log gets this long, and no crawl is this old in Unix seconds.
_MOST_CURSOR = 10**9


def parse_position(option: str, text: str | None) -> tuple[int | None, float | None]:
    """Return a cursor and a time, of which at most one is given."""
    if text is None:
        return None, None
    with suppress(ValueError):
        if text.strip().isdecimal() and int(text) < _MOST_CURSOR:
            return int(text), None
        return None, parse_time(text)
    with suppress(ValueError):
        return None, time() - parse_duration(text)
    raise FedfreshError(
        f"{option} {text!r} is not valid. Give a line's cursor, a time such as "
        "2026-03-01T09:00Z, or a duration such as 6h."
    )


def require_reached(option: str, cursor: int, last: int) -> None:
    if cursor > last:
        raise FedfreshError(
            f"The cursor {cursor} is past the end of the log, at {last}. It comes from another "
            f"state, or this one was replaced. Leave out {option} to start again."
        )
