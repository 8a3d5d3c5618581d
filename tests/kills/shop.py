"""A shop with entries on a list that shifts, and with products whose URLs change."""

from itertools import count

from tests.harness.dataset import serve_list, table
from tests.harness.shop import product_html


class Shop:
    def __init__(self, site, rng):
        self._site, self._rng = site, rng
        self._numbers = count()
        self._entries = {f"e{next(self._numbers)}": 1 for _ in range(24)}
        self._products = {f"p{next(self._numbers)}": 1 for _ in range(12)}
        self._paths = {}
        self._away = {}
        self.ever_removed = set()
        self._serve()

    @property
    def items(self):
        return table(self._entries | self._products)

    def change(self):
        edits = [self._reprice] * 3 + [self._add, self._remove, self._move]
        for edit in self._rng.choices(edits, k=self._rng.randint(1, 8)):
            kind, prices = self._rng.choice([("e", self._entries), ("p", self._products)])
            edit(kind, prices, self._rng.choice(list(prices)))
        self._serve()

    def blank_prices(self):
        for prices in (self._entries, self._products):
            prices.update(dict.fromkeys(prices, " "))
        self._serve()

    def cut_lists(self):
        for prices in (self._entries, self._products):
            for name in list(prices)[2:]:
                del prices[name]
                self._paths.pop(name, None)
                self.ever_removed.add(name)
        self._serve()

    def _reprice(self, kind, prices, name):
        # Prices are few, so that earlier ones come back.
        prices[name] = prices[name] % 3 + 1

    def _add(self, kind, prices, name):
        returns = kind in self._away and self._rng.random() < 0.5
        name, price = self._away.pop(kind) if returns else (f"{kind}{next(self._numbers)}", 1)
        prices[name] = price
        self._move(kind, prices, name)

    def _remove(self, kind, prices, name):
        if len(prices) > 8:
            self._away[kind] = name, prices.pop(name)
            self.ever_removed.add(name)
            self._close(name)

    def _move(self, kind, prices, name):
        rows = [row for row in prices.items() if row[0] != name]
        rows.insert(self._rng.randint(0, len(rows)), (name, prices[name]))
        prices.clear()
        prices.update(rows)
        self._close(name)

    def _close(self, name):
        if path := self._paths.pop(name, None):
            self._site.page(path, status=self._rng.choice([404, 410]))

    def _serve(self):
        for name, price in self._products.items():
            path = self._paths.setdefault(name, f"/product/{next(self._numbers)}")
            self._site.page(path, product_html(name, price), etag=True)
        self._site.links("/products", self._paths.values(), etag=True)
        serve_list(self._site, self._entries, size=6, etag=True)
