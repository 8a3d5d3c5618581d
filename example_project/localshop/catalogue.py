"""The products, and when each of them changes."""

import math
import random
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, count, product

NEVER = math.inf
#: The number of products at each mean time between changes, in seconds.
MIXED_PACES = {5.0: 8, 20.0: 8, 120.0: 14, NEVER: 30}

_NAMES = [
    f"{material} {thing}"
    for material, thing in product(
        ("Copper", "Oak", "Linen", "Slate", "Glass", "Wicker", "Enamel"),
        ("lamp", "tray", "stool", "kettle", "basket", "clock", "vase", "shelf", "bowl"),
    )
]


class Product:
    """A product's version is the number of its changes so far."""

    def __init__(self, number: int, pace_s: float, change_times_s: Iterable[float]) -> None:
        self.number = number
        self.pace_s = pace_s
        self.leaves_s = NEVER  # when it is taken off the shop
        self.name = _NAMES[number % len(_NAMES)]
        self._upcoming_s = iter(change_times_s)
        self._drawn_s = [next(self._upcoming_s, NEVER)]

    def version_at(self, time_s: float) -> int:
        while self._drawn_s[-1] <= time_s:
            self._drawn_s.append(next(self._upcoming_s, NEVER))
        return bisect_right(self._drawn_s, time_s)

    def next_change_s(self, time_s: float) -> float:
        return self._drawn_s[self.version_at(time_s)]

    def price(self, version: int) -> float:
        usual = 10 + self.number * 7 % 80
        return usual * random.Random(f"{self.number}/{version}").uniform(0.8, 1.2)


def stock(paces: Mapping[float, int], seed: int) -> list[Product]:
    """Return products in a shuffled order, so that a URL says nothing about its pace."""
    paces_s = [pace_s for pace_s, products in paces.items() for _ in range(products)]
    random.Random(seed).shuffle(paces_s)
    return [
        Product(number, pace_s, _poisson_times_s(pace_s, random.Random(f"{seed}/{number}")))
        for number, pace_s in enumerate(paces_s)
    ]


def clearance(after: Sequence[Product], leaving_s: Iterable[float]) -> list[Product]:
    """Return further products, which never change and are taken off the shop at these times."""
    products = []
    for number, leaves_s in enumerate(leaving_s, len(after)):
        products.append(Product(number, NEVER, ()))
        products[-1].leaves_s = leaves_s
    return products


def _poisson_times_s(pace_s: float, rng: random.Random) -> Iterator[float]:
    if pace_s != NEVER:
        yield from accumulate(rng.expovariate(1 / pace_s) for _ in count())
