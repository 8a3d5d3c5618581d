"""Which fields of items each kind of card shows, and so what share of changes it should tell of."""

import numpy as np

from scrapy_fedfresh.model.columns import Floats, Records, Rows
from scrapy_fedfresh.model.estimator.evidence import Groups

#: One field of a fetched item, set against one of its page's cards.
SIGHTING = np.dtype(
    [
        ("id", "<u4"),  # of the field, for that kind of card
        ("channel", "<u4"),
        ("restlessness", "<f4"),  # how many changes to expect of it, before any is found
        ("agrees", "?"),
        ("changed", "?"),
    ]
)
# A small number may match by chance, so a field is shown only if nearly all cards have its value.
LEAST_SEEN = 3
SOME_AGREE, ALL_AGREE = 0.5, 0.9
MEMORY = 0.995  # for each sighting

_SUMS = [("seen", "<f4"), ("agreed", "<f4"), ("changes", "<f4")]


class ShownFields:
    def __init__(self) -> None:
        self._fields = Groups([*_SUMS, ("channel", "<u4"), ("restlessness", "<f4")])
        self._channels = Groups([("shown", "<f4")])

    @property
    def groups(self) -> tuple[Groups, Groups]:
        return self._fields, self._channels

    def observe(self, sightings: Records) -> None:
        fields, places = self._fields, self._fields.index(sightings["id"])
        for name, _ in _SUMS:
            np.multiply.at(fields[name], places, MEMORY)
        fields.add("seen", places, np.ones(len(places)))
        fields.add("agreed", places, sightings["agrees"])
        fields.add("changes", places, sightings["changed"])
        for name in ("channel", "restlessness"):
            fields[name][places] = sightings[name]
        for channel in set(sightings["channel"].tolist()):
            own = fields.records[fields["channel"] == channel]
            # A field that few items have counts for as little, and a slow one for nothing.
            weight = own["restlessness"] * own["seen"] / own["seen"].max()
            weight += own["changes"] * (own["restlessness"] > 0)
            place = self._channels.index(np.array([channel], np.uint32))
            self._channels["shown"][place] = weight @ _shown(own) / (weight.sum() + 1e-9)

    def share(self, channels: Rows) -> Floats:
        """Return the share of an item's changes that is in fields which these cards show."""
        return self._channels.get(channels)["shown"]

    def of_channel(self, channel: int) -> frozenset[int]:
        """Return the ids of the fields that a kind of card can be relied on to show."""
        own = self._fields.records[self._fields["channel"] == channel]
        return frozenset(own["id"][(_shown(own) == 1) & (own["restlessness"] > 0)].tolist())


def _shown(fields: Records) -> Floats:
    shown = np.interp(fields["agreed"] / fields["seen"], (SOME_AGREE, ALL_AGREE), (0, 1))
    return np.asarray(shown * (fields["seen"].round() >= LEAST_SEEN))
