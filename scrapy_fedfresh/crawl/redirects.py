"""When several pages end at one URL, only one of them emits its items."""

from collections.abc import Callable

from scrapy_fedfresh.crawl.visits import Visit
from scrapy_fedfresh.frontier.pages import Flag
from scrapy_fedfresh.frontier.table import PageTable
from scrapy_fedfresh.model.columns import Rows


class Redirects:
    """A URL's own page emits, unless a page that redirects to it got there first."""

    def __init__(self, pages: PageTable, is_known: Callable[[int], bool]) -> None:
        self._pages = pages
        self._is_known = is_known
        owners = pages["target"] != 0
        self._owners: dict[int, int] = dict(
            zip(pages["target"][owners].tolist(), pages["key"][owners].tolist(), strict=True)
        )

    def arrive(self, visit: Visit, final_key: int) -> None:
        owner = self._owners.get(final_key)
        if owner is not None and not self._is_known(owner):  # it has been dropped
            del self._owners[final_key]
            owner = None
        if owner is not None and not self._is_known(owner):  # it has been dropped
            del self._owners[final_key]
            owner = None
        if owner is None and final_key != visit.key:
            owner = final_key if self._emits_for_itself(final_key) else visit.key
            if owner == visit.key:
                self._owners[final_key] = owner
        visit.alias = owner not in (None, visit.key)
        visit.target = final_key if owner == visit.key else 0

    def settle(self, visit: Visit, target: int) -> None:
        """Give up every claim of a page but ``target``."""
        assert visit.lease is not None
        for claim in {int(visit.lease.page["target"]), visit.target} - {target}:
            if self._owners.get(claim) == visit.key:
                del self._owners[claim]

    def merge(self, targets: dict[int, int]) -> None:
        """Take in other workers' claims. Of two claims made at once, the lower key's stands."""
        for owner, target in targets.items():
            self._owners[target] = min(owner, self._owners.get(target, owner))

    def redirect(self, keys: Rows) -> None:
        """Replace the keys of redirect targets with those of the pages that emit for them."""
        if self._owners:
            keys[:] = [self._owners.get(key, key) for key in keys.tolist()]

    def _emits_for_itself(self, key: int) -> bool:
        page = self._pages.peek(key)
        return self._is_known(key) if page is None else not page["flags"] & Flag.GONE
