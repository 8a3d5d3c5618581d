"""A map that forgets its oldest entries, and the stable hash that serves as its keys."""

from collections import OrderedDict
from hashlib import blake2b
from typing import Generic, TypeVar

V = TypeVar("V")


def digest(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=7).digest())


class Recent(Generic[V]):
    """Keeps the ``capacity`` entries that were written last."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[int, V] = OrderedDict()

    def __contains__(self, key: int) -> bool:
        return key in self._entries

    def get(self, key: int) -> V | None:
        return self._entries.get(key)

    def put(self, key: int, value: V) -> None:
        self._entries[key] = value
        self._entries.move_to_end(key)
        if len(self._entries) > self._capacity:
            self._entries.popitem(last=False)

    def drop(self, key: int) -> None:
        self._entries.pop(key, None)

    def dump(self) -> list[tuple[int, V]]:
        return list(self._entries.items())


def restore_numbers(recent: Recent[int], state: list[list[int]]) -> None:
    for key, value in state:
        recent.put(int(key), int(value))
