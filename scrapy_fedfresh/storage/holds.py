"""The record of what is held back from users, which all workers and targets share."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from scrapy_fedfresh.storage.base import Batch, Outdated, Store
from scrapy_fedfresh.storage.schema import Document

#: So many items make a hold, if they are over the limit, and so many if they are all there are.
LEAST_HELD, LEAST_OF_ALL = 10, 4
EXAMPLES = 3

#: Items would go, lose a field, or all say the same. Or an earlier default has kept them.
Kind = Literal["gone", "empty", "same", "archived"]
#: What has stopped them: the review of pages, that of the dataset's keys, or the mirror.
Gate = Literal["pages", "dataset", "mirror"]


class Hold(Struct, frozen=True):
    gate: Gate
    kind: Kind
    host: str  # or the mirror's table
    item_class: str = ""  # empty if it is not known
    mark: bytes = b""  # digests of the field, and of what it would say
    field: str = ""  # empty if its name is not known
    count: int = 0
    total: int = 0
    examples: tuple[str, ...] = ()  # URLs of pages, or keys of items
    pages: tuple[int, ...] = ()  # the keys of those pages
    since: float = 0.0
    counts_from: float = 0.0  # items that have come since then make up for those that would go
    is_estimate: bool = False  # the count includes pages that have yet to be fetched
    approved: bool = False
    is_lifted: bool = False  # and not by the user: too few pages were concerned after all

    @property
    def name(self) -> str:
        return f"{self.gate} {self.kind} {self.host} {self.item_class} {self.mark.hex()}"


class Holds(Struct):
    holds: list[Hold] = []


HOLDS = Document("holds", Holds, "record of holds")


def is_too_many(count: float, total: float, limit: float, share_seen: float = 1.0) -> bool:
    """Say whether harm to some items makes a hold. A worker may see a share of a host alone."""
    least = LEAST_OF_ALL if count >= total else max(LEAST_HELD * share_seen, LEAST_OF_ALL)
    # Its share is a sample, which may lie two standard deviations from the whole.
    margin = 2 * math.sqrt(max(total * limit * (1 - limit) * (1 - share_seen), 0))
    return limit < 1 and count >= least and count > limit * total + margin


class HoldBook:
    """Each change is stored at once. An approved hold stays until what it held has gone through."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.holds: dict[str, Hold] = {}
        self.read()

    @property
    def in_force(self) -> list[Hold]:
        return [hold for hold in self.holds.values() if not hold.approved]

    def read(self) -> None:
        self.holds = {hold.name: hold for hold in (HOLDS.read(self._store) or Holds()).holds}

    def put(self, hold: Hold) -> None:
        """Begin a hold, or bring it up to date."""

        def put(holds: dict[str, Hold]) -> None:
            earlier = holds.get(hold.name)
            if earlier is None or (earlier.approved and earlier == self.holds.get(hold.name)):
                holds[hold.name] = hold
            else:  # an approval that has come meanwhile stands
                kept = {x: getattr(earlier, x) for x in ("since", "counts_from", "approved")}
                holds[hold.name] = replace(hold, field=hold.field or earlier.field, **kept)

        self._edit(put)

    def approve(self, names: Iterable[str]) -> None:
        wanted = set(names)
        self._edit(
            lambda holds: holds.update(
                {name: replace(holds[name], approved=True) for name in wanted & holds.keys()}
            )
        )

    def end(self, hold: Hold) -> None:
        self._edit(lambda holds: holds.pop(hold.name, None))

    def _edit(self, edit: Callable[[dict[str, Hold]], object]) -> None:
        while True:
            plain = self._store.document(HOLDS.name)
            stored = [] if plain is None else HOLDS.decode(plain).holds
            edit(holds := {hold.name: hold for hold in stored})
            with suppress(Outdated):  # another worker has been quicker
                if list(holds.values()) != stored:
                    batch = Batch(expected={HOLDS.name: plain})
                    HOLDS.put(batch.documents, Holds(list(holds.values())))
                    self._store.commit(batch)
                self.holds = holds
                return
