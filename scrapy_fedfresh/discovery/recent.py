"""A map that forgets its oldest entries, and the stable hash that serves as its keys."""

from hashlib import blake2b
from typing import TypeVar

from cachetools import FIFOCache

V = TypeVar("V")
Pairs = list[tuple[int, int]]


def digest(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=7).digest())


class Recent(FIFOCache[int, V]):
    """Keeps the entries that were written last, and lists them in that order."""

    def __setitem__(self, key: int, value: V) -> None:
        self.pop(key, None)
        super().__setitem__(key, value)

    def newest(self, most: int | None = None) -> list[tuple[int, V]]:
        return list(self.items())[-(most or 0) :]
