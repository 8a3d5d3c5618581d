"""Adapters for the logs in which publishing platforms say which of their pages have changed.

An adapter knows one platform's format, and nothing else. ``crawl/sources/logs.py`` asks it which
log covers each page, and has it read that log. From there on a log is a found source like a
sitemap: it is tried, trusted as far as fetches bear it out, and dropped if it does not pay.
``docs/reference/change-logs.md`` shows how to write one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from scrapy.http import Response

__all__ = ["ChangeLog", "Edits", "Texts"]


@dataclass(frozen=True)
class Edits:
    """A site's latest edits, each a page's URL with a date as text or in Unix seconds."""

    dates: Sequence[tuple[str, str | float]]
    #: No edit after this Unix time is left out. By default it is the date of the oldest one.
    since: float | None = None
    #: Where the older edits go on.
    next_url: str | None = None
    #: It has the last edit of each page that exists, so one that it ceases to name may be gone.
    is_inventory: bool = False


@dataclass(frozen=True)
class Texts:
    """For each of a site's pages, by URL, any text that changes when the page does."""

    texts: Mapping[str, str]


class ChangeLog(Protocol):
    def find(self, response: Response) -> str | None:
        """Return the URL of the log that would tell of a change to this page, if there is one."""

    def read(self, response: Response) -> Edits | Texts:
        """Return what a log says, or raise an exception if this is no log. It runs in a thread."""
