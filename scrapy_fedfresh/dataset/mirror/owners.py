"""Decides whose rows in a table are a state's, and whether they have followed its dataset."""

import re
from itertools import count, takewhile
from pathlib import Path

from scrapy_fedfresh.dataset.mirror.layout import Owner
from scrapy_fedfresh.dataset.mirror.schema import MOST_LABEL_LENGTH
from scrapy_fedfresh.dataset.mirror.source import Project, head_of, time_of, time_of_move
from scrapy_fedfresh.storage.items import EVENTS_PER_READ, ItemReader


def find(owners: list[Owner], state: str, project: Project, reader: ItemReader) -> Owner | None:
    """Prefer the owner that has followed this very dataset, wherever that has moved since."""
    namesakes = [owner for owner in owners if owner.state == state]
    proven = [x for x in namesakes if x.cursor and has_followed(x, reader)]
    likely = [x for x in namesakes if _may_be_of(x, project)]
    ranked = sorted(proven or likely, key=lambda owner: owner.root != project.root)
    return ranked[0] if ranked else None


def new(owners: list[Owner], state: str, project: Project) -> Owner:
    stem = state
    if any(owner.state == state for owner in owners):
        stem += "@" + re.sub(r"[^\w-]", "_", project.name, flags=re.ASCII)
    stem, taken = stem[: MOST_LABEL_LENGTH - 8], {owner.label for owner in owners}
    labels = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
    return Owner(next(x for x in labels if x not in taken), state)


def has_followed(owner: Owner, reader: ItemReader) -> bool:
    """Say whether the events that come after an owner's cursor are the rest of its dataset's."""
    return owner.event_at is not None and owner.event_at == time_of(owner.cursor, reader)


def moved_since(owner: Owner, last: int, reader: ItemReader) -> list[int] | None:
    """Return the entries of the moves that an owner has yet to follow, or None if any may have."""
    if owner.moves > last or owner.moved_at != time_of_move(owner.moves, reader):
        return None
    entries: set[int] = set()
    for first in range(owner.moves + 1, last + 1, EVENTS_PER_READ):
        numbers = range(first, last + 1)[:EVENTS_PER_READ]
        if len(moves := reader.moves(numbers)) < len(numbers):
            return None
        entries.update(move.entry for move in moves.values())
    return sorted(entries)


def start_over(owner: Owner, reader: ItemReader) -> None:
    """Have an owner filled from the dataset as it is. Its history gets only the later events."""
    head, since = head_of(reader), owner.event_at or 0
    earlier = takewhile(lambda x: x.at <= since, reader.events(head.first - 1, head.last))
    owner.logged = max((event.cursor for event in earlier), default=0) if owner.logged else 0
    owner.cursor, owner.event_at = head.last, time_of(head.last, reader)
    owner.needs_fill = True


def _may_be_of(owner: Owner, project: Project) -> bool:
    """Two folders are two projects while both exist. Otherwise one has been moved or deployed."""
    if owner.project is None:
        return True
    are_two = owner.root != project.root and all((owner.root, project.root))
    return owner.project == project.name and not (are_two and _exists(owner.root))


def _exists(root: str) -> bool:
    try:
        return Path(root).exists()
    except OSError:  # it is another user's
        return True
