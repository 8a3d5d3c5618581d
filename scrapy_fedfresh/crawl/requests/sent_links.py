"""Remembers the links lately sent to other shards, since a menu would be sent for every page."""

from time import monotonic

# Links are remembered in two generations, each of at most so many and so old.
MOST_LINKS = 10_000
GENERATION_S = 60.0


class SentLinks:
    def __init__(self) -> None:
        self._young: dict[int, int] = {}
        self._old: dict[int, int] = {}
        self._turn_due = monotonic() + GENERATION_S

    def repeats(self, key: int, digest: int) -> bool:
        """Note a link, and say whether the page has lately been sent just such a request."""
        if self._young.get(key, self._old.get(key)) == digest:
            return True
        if len(self._young) >= MOST_LINKS:
            self._turn()
        self._young[key] = digest
        return False

    def expire(self, *, wholly: bool) -> None:
        if wholly:
            self._young, self._old = {}, {}
        elif monotonic() >= self._turn_due:
            self._turn()

    def _turn(self) -> None:
        self._old, self._young, self._turn_due = self._young, {}, monotonic() + GENERATION_S
