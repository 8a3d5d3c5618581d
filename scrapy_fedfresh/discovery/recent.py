"""A map that forgets its oldest entries, and the stable hash that serves as its keys."""

from collections.abc import Callable, Iterable
from hashlib import blake2b
from typing import TypeVar

from cachetools import FIFOCache

V = TypeVar("V")
Pairs = list[tuple[int, int]]


def digest(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=7).digest())


class Recent(FIFOCache[int, V]):
    """Keeps the entries that were written last, and lists them in that order."""

    def __init__(self, most: int, stored: Iterable[tuple[int, V]] = ()) -> None:
        super().__init__(most)
        self.update(stored)

    def __setitem__(self, key: int, value: V) -> None:
        self.pop(key, None)
        super().__setitem__(key, value)

    def newest(self, most: int | None = None) -> list[tuple[int, V]]:
        return list(self.items())[-(most or 0) :]


def merge_pairs(
    before: list[tuple[int, V]],
    mine: list[tuple[int, V]],
    stored: list[tuple[int, V]],
    settle: Callable[[V | None, V, V], V] = lambda before, mine, stored: mine,
) -> list[tuple[int, V]]:
    """Apply one worker's changes since ``before``. ``settle`` is for entries that both changed."""
    old, own = dict(before), dict(mine)
    merged = {key: value for key, value in stored if key in own or old.get(key) != value}
    for key, value in mine:
        if value != old.get(key):
            theirs = merged.pop(key, None)
            if theirs is None or theirs == old.get(key):
                merged[key] = value
            else:
                merged[key] = settle(old.get(key), value, theirs)
    return list(merged.items())
