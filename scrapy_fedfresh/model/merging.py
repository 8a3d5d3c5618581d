"""Joins what workers have learned of different hosts, sections and sources."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from scrapy_fedfresh.model.change_model import ChangeModel, ModelState
from scrapy_fedfresh.model.columns import Records
from scrapy_fedfresh.model.estimator import activity, cues
from scrapy_fedfresh.model.estimator.evidence import Groups


class Changes:
    """What a model has learned since this was made."""

    def __init__(self, model: ChangeModel) -> None:
        self._model = model
        self._records = [groups.records.copy() for groups in _groups_of(model)]
        self._entries = [_packed(entries) for entries in _entries_of(model)]

    def onto(self, stored: ModelState) -> ModelState:
        """Return the model, with the stored records in place of those that it has left alone."""
        merged = ChangeModel(self._model.rng, self._model.parts)
        merged.restore(stored, recount=False)
        pairs = zip(_groups_of(self._model), _groups_of(merged), strict=True)
        for (ours, theirs), before in zip(pairs, self._records, strict=True):
            changed = ours.records[~np.isin(_as_bytes(ours.records), _as_bytes(before))]
            places = theirs.index(changed["id"])
            theirs.records[places] = changed
        tables = zip(_entries_of(self._model), _entries_of(merged), self._entries, strict=True)
        hosts, parts, debuts = (_joined(*each) for each in tables)
        own, state = self._model.dump(), merged.dump()
        return msgspec.structs.replace(
            state,
            activity=sorted(hosts, key=lambda host: host[1])[-activity.MOST_HOSTS :],
            cards=(parts[-cues.MOST_PARTS :], debuts),
            **{name: getattr(own, name) for name in _WHOLE},
        )


_WHOLE = ("weights", "shared", "unshared", "scale_s", "calibration")


def _groups_of(model: ChangeModel) -> Iterator[Groups]:
    yield from (*model.trust.fields.groups, model.trust.notices.hosts)
    for part in (model.evidence, model.trust, model.dates, model.lifetimes, model.lists):
        for value in vars(part).values():
            members = value if isinstance(value, tuple) else [value]
            yield from (member for member in members if isinstance(member, Groups))


def _entries_of(model: ChangeModel) -> list[list[Any]]:
    """Return the parts that are stored as lists of entries, each of which begins with its id."""
    return [model.activity.dump(), *model.trust.cues.dump()]


def _packed(entries: list[Any]) -> dict[int, int]:
    return {entry[0]: hash(repr(entry)) for entry in entries}


def _joined(ours: list[Any], theirs: list[Any], before: dict[int, int]) -> list[Any]:
    now = _packed(ours)
    changed = {entry[0]: entry for entry in ours if now[entry[0]] != before.get(entry[0])}
    return list(({entry[0]: entry for entry in theirs} | changed).values())


def _as_bytes(records: Records) -> Records:
    return records.view(f"S{records.dtype.itemsize}")
