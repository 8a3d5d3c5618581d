"""Has the adapters in ``FEDFRESH_CHANGE_LOGS`` find change logs on pages, and read them."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from time import time
from typing import NamedTuple

import numpy as np
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.conf import build_component_list
from scrapy.utils.misc import build_from_crawler, load_object
from scrapy.utils.python import global_object_name
from xxhash import xxh32_intdigest

from scrapy_fedfresh.change_logs import ChangeLog, Edits, Texts
from scrapy_fedfresh.dates import date_span
from scrapy_fedfresh.hints.addresses import resolve
from scrapy_fedfresh.hints.listing import MOST_ENTRIES, MOST_FUTURE_S
from scrapy_fedfresh.hints.logs import LOG_ENTRY
from scrapy_fedfresh.model.columns import Records

logger = logging.getLogger(__name__)

# Asking an adapter takes time, and most know nothing of a given host. So those that have found no
# log there see only its first pages, and then a sample.
FIRST_PAGES, SAMPLE_STEP = 24, 64


class LogPage(NamedTuple):
    """What one response of a log says."""

    entries: Records
    since: float
    next_url: str | None
    is_inventory: bool


class Adapters:
    """Each has a number, by which a log remembers which of them can read it."""

    def __init__(self, crawler: Crawler) -> None:
        paths = crawler.settings.get_component_priority_dict_with_base("FEDFRESH_CHANGE_LOGS")
        classes = map(load_object, build_component_list(paths))
        self._adapters: dict[int, ChangeLog] = {
            _number(cls): build_from_crawler(cls, crawler) for cls in classes
        }
        self._pages: Counter[str] = Counter()  # by host
        self._finders: defaultdict[str, set[int]] = defaultdict(set)  # by host
        self._failed: set[int] = set()

    @property
    def numbers(self) -> list[int]:
        return list(self._adapters)

    def find(self, response: Response, host: str, *, had_log: bool) -> Iterator[tuple[int, str]]:
        """Yield the logs that cover a page, best first, each with the number of its adapter."""
        seen = self._pages[host] = self._pages[host] + 1
        finders = self._finders[host]
        asks_all = seen <= FIRST_PAGES or seen % SAMPLE_STEP == 0 or (had_log and not finders)
        for number, adapter in self._adapters.items() if asks_all or finders else ():
            if not (asks_all or number in finders):
                continue
            try:
                url = resolve(adapter.find(response) or "", response.url)
            except Exception:
                level = logging.DEBUG if number in self._failed else logging.WARNING
                self._failed.add(number)
                name = global_object_name(type(adapter))
                logger.log(level, "%s.find failed on %s.", name, response, exc_info=True)
                continue
            if url:
                finders.add(number)
                yield number, url

    def read(self, number: int, response: Response, key: Callable[[str], int]) -> LogPage | None:
        """Return None if the response is no log, or its adapter has left the settings."""
        try:
            said = self._adapters[number].read(response)
            if isinstance(said, Texts):
                return _of_texts(said, response.url, key)
            return _of_edits(said, response.url, key)
        except Exception:  # sites answer with anything, and an adapter need not check
            logger.debug("%s could not be read as a change log.", response, exc_info=True)
            return None


def _of_texts(said: Texts, base_url: str, key: Callable[[str], int]) -> LogPage | None:
    if not 0 < len(said.texts) <= MOST_ENTRIES:
        return None
    entries = [
        (key(url), 0, 0, xxh32_intdigest(text.encode(errors="replace")) or 1)
        for address, text in said.texts.items()
        if (url := resolve(address, base_url))
    ]
    return LogPage(np.array(entries, LOG_ENTRY), 0, None, is_inventory=True)


def _of_edits(said: Edits, base_url: str, key: Callable[[str], int]) -> LogPage | None:
    if len(said.dates) > MOST_ENTRIES:
        return None
    entries, latest = [], time() + MOST_FUTURE_S
    for address, date in said.dates:
        span = date_span(date) if isinstance(date, str) else (date, date + 1)
        if span and span[0] <= latest and (url := resolve(address, base_url)):
            entries.append((key(url), *span, 0))
    if said.dates and not entries:
        return None
    oldest = min((until for _, _, until, _ in entries), default=math.inf)
    since = oldest if said.since is None else float(said.since)
    next_url = resolve(said.next_url or "", base_url)
    return LogPage(np.array(entries, LOG_ENTRY), since, next_url, said.is_inventory)


def _number(cls: type) -> int:
    return xxh32_intdigest(global_object_name(cls).encode()) % 0xFFFF + 1
