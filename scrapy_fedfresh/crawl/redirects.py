"""When several pages end at one URL, only one of them emits its items."""

from scrapy import Request

from scrapy_fedfresh.coordinator.messages import Lease, Reply
from scrapy_fedfresh.crawl.requests import RequestClassifier
from scrapy_fedfresh.crawl.visit import Visit
from scrapy_fedfresh.frontier.pages import Flag, PageTable
from scrapy_fedfresh.model.columns import Rows


class Redirects:
    """A URL's own page emits, unless a page that redirects to it got there first."""

    def __init__(self, pages: PageTable, requests: RequestClassifier) -> None:
        self._pages = pages
        self._requests = requests
        owners = pages["target"] != 0
        self._owners: dict[int, int] = dict(
            zip(pages["target"][owners].tolist(), pages["key"][owners].tolist(), strict=True)
        )

    def arrive(self, lease: Lease, request: Request) -> tuple[bool, int]:
        """Say whether another page emits for the URL reached, and which target this one claims."""
        final_key = lease.key if request.url == lease.url else self._requests.key(request)
        owner = self._owners.get(final_key)
        if owner is not None and not self._requests.is_known(owner):  # it has been dropped
            del self._owners[final_key]
            owner = None
        if owner is None and final_key != lease.key:
            owner = final_key if self._emits_for_itself(final_key) else lease.key
            if owner == lease.key:
                self._owners[final_key] = owner
        return owner not in (None, lease.key), final_key if owner == lease.key else 0

    def settle(self, visit: Visit, target: int) -> None:
        """Give up every claim of a page but ``target``."""
        assert visit.lease is not None
        claims = {int(visit.lease.page["target"]), visit.fetch.target if visit.fetch else 0}
        for claim in claims - {target}:
            if self._owners.get(claim) == visit.key:
                del self._owners[claim]

    def hear(self, reply: Reply) -> None:
        """Take in other workers' claims. Of two claims made at once, the lower key's stands."""
        for owner, target in reply.targets.items():
            self._owners[target] = min(owner, self._owners.get(target, owner))

    def redirect(self, keys: Rows) -> None:
        """Replace the keys of redirect targets with those of the pages that emit for them."""
        if self._owners:
            keys[:] = [self._owners.get(key, key) for key in keys.tolist()]

    def _emits_for_itself(self, key: int) -> bool:
        page = self._pages.peek(key)
        return self._requests.is_known(key) if page is None else not page["flags"] & Flag.GONE
