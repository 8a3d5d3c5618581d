"""The record of pages that were left out."""

from collections import Counter
from typing import Any

from scrapy_fedfresh.errors import StateError

RECENT_PER_REASON = 200
LONGEST_URL = 500

_TRAP = "(FEDFRESH_TRAPS=False lets such pages in)"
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

    def __init__(self, stored: Any) -> None:
        self.changed = False
        try:
            self.counts: Counter[str] = Counter(dict(stored["counts"]) if stored else {})
            recent = stored["recent"] if stored else {}
            self._recent = {reason: dict.fromkeys(urls) for reason, urls in recent.items()}
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise StateError(
                f"The record of pages left out is corrupt ({error!r}). Restore a backup."
            ) from error

    def add(self, url: str, reason: str) -> None:
        urls = self._recent.setdefault(reason, {})
        if url[:LONGEST_URL] not in urls:
            self.changed = True
            self.counts[reason] += 1
            urls[url[:LONGEST_URL]] = None
            if len(urls) > RECENT_PER_REASON:
                del urls[next(iter(urls))]

    def reason(self, url: str) -> str | None:
        return next((why for why, urls in self._recent.items() if url[:LONGEST_URL] in urls), None)

    def dump(self) -> dict[str, Any]:
        recent = {reason: list(urls) for reason, urls in self._recent.items()}
        return {"counts": dict(self.counts), "recent": recent}
