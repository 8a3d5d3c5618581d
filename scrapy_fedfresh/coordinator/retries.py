"""Changes to known pages, to be made again if another worker gets in their way."""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from scrapy_fedfresh.coordinator.messages import Link
from scrapy_fedfresh.graph.pages import PageTable


class Retries:
    """A change is noted until the store has answered, and a refused one until its page is free."""

    def __init__(self, pages: PageTable) -> None:
        self._pages = pages
        self._writing: dict[int, Link] = {}
        self._unwritten: dict[int, Link] = {}
        self._detaching: set[int] = set()
        self._undetached: set[int] = set()
        self._leased: Collection[int] = ()  # by other workers

    def __bool__(self) -> bool:
        return bool(self._unwritten or self._undetached)

    def note_link(self, link: Link) -> None:
        self._writing[link.key] = link

    def note_detached(self, keys: Iterable[int]) -> None:
        self._detaching.update(keys)

    def hear(self, rejected: list[int], leased: Collection[int]) -> None:
        """Take in which writes the store has refused, and which pages other workers hold."""
        for key in self._writing.keys() & rejected:
            self._unwritten[key] = replace(self._writing[key], differs=True)
            if (page := self._pages.peek(key)) is not None:
                page["arguments"] = 0  # unless the news says otherwise
        self._undetached |= self._detaching.intersection(rejected)
        self._leased = leased

    def confirm(self) -> None:
        """Count as written all that has not been refused."""
        self._writing.clear()
        self._detaching.clear()

    def drain_links(self) -> list[Link]:
        free = [key for key in self._unwritten if key not in self._leased]
        return [self._unwritten.pop(key) for key in free]

    def drain_detached(self) -> set[int]:
        free = self._undetached.difference(self._leased)
        self._undetached -= free
        return free
