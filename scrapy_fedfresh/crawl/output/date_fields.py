"""Learns which dates drift when a stored response is parsed on a later day.

A callback that turns "3 days ago" into a date gives a wrong one from old bytes, whereas one that
works out a deadline's next due date is still right. The first page on which a date moves is
fetched, and that settles it for the callback and the field.
"""

from scrapy_fedfresh.coordinator.messages import Report
from scrapy_fedfresh.crawl.visit import Visit
from scrapy_fedfresh.storage.base import Store
from scrapy_fedfresh.storage.schema import DATE_FIELDS, DateFields


def known_dates(known: DateFields, callback: int, *, drifting: bool) -> frozenset[str]:
    """Name the fields of a callback that a fetch has shown to drift, or not to."""
    prefix = f"{callback} "
    names = (x for x, drifts in known.drifts.items() if drifts == drifting and x.startswith(prefix))
    return frozenset(name.removeprefix(prefix) for name in names)


class DateWatch:
    def __init__(self, store: Store, code_digest: int) -> None:
        stored = DATE_FIELDS.read(store)
        self._known = stored if stored and stored.code == code_digest else DateFields(code_digest)
        self._witnesses: dict[int, dict[str, bytes]] = {}  # by page, what its reuse gave
        self._unsaved = False

    def drifting(self, callback: int) -> frozenset[str]:
        return known_dates(self._known, callback, drifting=True)

    def allows(self, visit: Visit, emitted: list[bool]) -> bool:
        """Say whether a fetch would give the same dates, in the chosen items of the last batch."""
        assert visit.lease is not None
        assert visit.comparison is not None
        callback, allows = int(visit.lease.page["callback"]), True
        for moved, is_emitted in zip(visit.comparison.latest_moved_dates(), emitted, strict=True):
            for name, value in moved.items() if is_emitted else ():
                drifts = self._known.drifts.get(f"{callback} {name}")
                if drifts is None:
                    self._witnesses.setdefault(visit.key, {}).setdefault(name, value)
                allows &= drifts is False
        return allows

    def learn(self, visit: Visit) -> None:
        """Take in a fetch, which may be of a page whose reuse was in doubt."""
        comparison, reused = visit.comparison, self._witnesses.pop(visit.key, {})
        if reused and visit.lease and comparison and comparison.has_items:
            callback = int(visit.lease.page["callback"])
            for name, value in reused.items():
                self._known.drifts[f"{callback} {name}"] = not comparison.has_value(value)
            self._unsaved = True

    def report(self, report: Report, save: bool) -> None:
        if self._unsaved:
            DATE_FIELDS.put(report.documents, self._known)
            self._unsaved = False
