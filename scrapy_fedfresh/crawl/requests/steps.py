"""Filters duplicate steps as the stock scheduler does, but lets a revisit repeat its own."""

from scrapy_fedfresh.crawl.visit import Visit


class StepFilter:
    """A step belongs to the first page that takes it, until that page ceases to."""

    def __init__(self) -> None:
        self._owners: dict[int, int] = {}
        self._taken: dict[int, set[int]] = {}  # by the page that took them

    def admits(self, key: int, visit: Visit, *, has_parent: bool) -> bool:
        if key in visit.links.steps or self._owners.setdefault(key, visit.key) != visit.key:
            return False
        taken = self._taken.setdefault(visit.key, set())
        if not has_parent and key in taken:
            return False
        visit.links.steps.add(key)
        taken.add(key)
        return True

    def end_visit(self, visit: Visit) -> None:
        if visit.key in self._taken and not visit.has_failed:
            for key in self._taken[visit.key] - visit.links.steps:
                del self._owners[key]
            self._taken[visit.key] &= visit.links.steps
