"""What the add-on can know of the pages that are no lists: each as it last fetched it."""

import re
from collections import defaultdict

from tests.differential.site import page_of, product_page_of

_YIELDS_FOR_ERRORS = {"errback", "handled_by_meta", "handled_by_spider"}


class LastFetched:
    def __init__(self, scenario):
        self._scenario = scenario
        self._products = {}  # by page
        self._news = {}  # of /about, by language
        self._unread = set()  # pages and languages whose news a stopped crawl may have dropped
        self._failed = set()  # pages whose last answer was faulty, and may have given an item
        self._addresses = defaultdict(set)  # by page, the paths that last answered with no redirect

    def note(self, day, hits):
        for hit in hits:
            if hit.language:
                if day.fault != "stopped":
                    self._unread.discard(hit.language)
                elif self._news.get(hit.language) != day.shop.news:
                    self._unread.add(hit.language)
                self._news[hit.language] = day.shop.news
            if not (product_page := product_page_of(hit.path)):
                continue
            page = page_of(hit.path)
            if hit.kind == "moved":
                self._addresses[page].discard(hit.path)
            elif hit.kind in ("fault", "refused"):
                if self._scenario.patterns & _YIELDS_FOR_ERRORS and hit.status != 200:
                    self._failed.add(page)
            else:
                product = day.shop.products[_sku(product_page)]
                if day.fault != "stopped":
                    self._unread.discard(page)
                    self._failed.discard(page)
                elif self._products.get(page) != product:
                    self._unread.add(page)
                self._products[page] = product
                self._addresses[page].add(hit.path)

    def note_damage(self, hits):
        """Damage that is too small for a hold may stand until the page is next fetched."""
        self._failed |= {
            page_of(x.path) for x in hits if x.kind == "fault" and product_page_of(x.path)
        }

    def forget(self, pages):
        """An unlinked page that has gone is new when it returns."""
        for page in pages:
            self._products.pop(page, None)

    def outdated(self, day, *, all_due):
        """Return the products and the news that have changed since, less those that were due."""
        options = self._scenario.options
        if all_due or "all_due" in options:
            return {}
        news = {language: x for language, x in self._news.items() if x != day.shop.news}
        return news | {
            page: product
            for page, product in self._products.items()
            if product != day.shop.products[product.sku]
            and not ("few_due" in options and re.search(self._scenario.always_due, page))
        }

    def unsure(self, stock_hits):
        """Return the pages of which the add-on may hold either of two states."""
        unsure = (self._unread | self._failed) & {page_of(hit.path) for hit in stock_hits}
        if "all_due" not in self._scenario.options:
            # A link leads to an old URL, and only a fetch of that can tell that it has moved.
            old = {page_of(hit.path) for hit in stock_hits if hit.kind == "moved"}
            unsure |= {page for page in old if len(self._addresses[page]) > 1}
        about = {"/about"} if self._unread & self._news.keys() else set()
        return frozenset(map(product_page_of, unsure)) | about


def _sku(page):
    return int(page.rpartition("/")[2])
