"""The record of pages that were left out."""

from collections import Counter, defaultdict

from cachetools import FIFOCache

from scrapy_fedfresh.storage.schema import LeftOutPages

RECENT_PER_REASON = 200
LONGEST_URL = 500

_TRAP = "(`scrapy fedfresh refresh` or FEDFRESH_TRAPS=False lets such pages in)"
REASONS = {
    "blocked": "a rule in FEDFRESH_RULES blocks it",
    "irrelevant": "its branch has strayed from the topic (see FEDFRESH_TOPIC_PATIENCE)",
    "max_pages": "FEDFRESH_MAX_PAGES is reached, and no known page is less important",
    "replaced": "FEDFRESH_MAX_PAGES is reached, and it was the least important page",
    "calendar": f"it is part of an endless calendar {_TRAP}",
    "session_id": f"it differs from a known page only in a session id {_TRAP}",
    "endless_parameters": f"URLs of its form have stopped showing anything new {_TRAP}",
    "repeating_path": f"its path goes round in a loop {_TRAP}",
    "url_too_long": f"its URL is absurdly long {_TRAP}",
}


class LeftOutLog:
    """Counts by reason over all runs, and the latest URLs for each."""

    def __init__(self, stored: LeftOutPages | None) -> None:
        stored = stored or LeftOutPages()
        self.changed = False
        self.counts = Counter(stored.counts)
        self._recent: defaultdict[str, FIFOCache[str, None]] = defaultdict(
            lambda: FIFOCache(RECENT_PER_REASON)
        )
        for reason, urls in stored.recent.items():
            self._recent[reason].update(dict.fromkeys(urls))

    def add(self, url: str, reason: str) -> None:
        if url[:LONGEST_URL] not in self._recent[reason]:
            self.changed = True
            self.counts[reason] += 1
            self._recent[reason][url[:LONGEST_URL]] = None

    def reason(self, url: str) -> str | None:
        return next((why for why, urls in self._recent.items() if url[:LONGEST_URL] in urls), None)

    def dump(self) -> LeftOutPages:
        recent = {reason: list(urls) for reason, urls in self._recent.items()}
        return LeftOutPages(dict(self.counts), recent)


def merge_left_out(
    before: LeftOutPages | None, mine: LeftOutPages, stored: LeftOutPages
) -> LeftOutPages:
    """Add what one worker has left out since ``before``. A URL that both recall counts once."""
    before, merged = before or LeftOutPages(), LeftOutLog(stored)
    for reason, count in mine.counts.items():
        old = set(before.recent.get(reason, ()))
        urls = [url for url in mine.recent.get(reason, ()) if url not in old]
        merged.counts[reason] += max(count - before.counts.get(reason, 0) - len(urls), 0)
        known = set(stored.recent.get(reason, ()))
        for url in urls:
            if url not in known:
                merged.add(url, reason)
    return merged.dump()
