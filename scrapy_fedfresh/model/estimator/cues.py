"""Which cues foretell a change in a page, as a card's price does and its counter does not.

Any part of a card may be noise, so each new one starts from the record of those before it on its
host. A cue that rests on items, such as a card that disagrees with one, starts with a clean record.
"""

import math
from collections.abc import Mapping
from itertools import product

from msgspec import Struct

from scrapy_fedfresh.model.estimator.precision import (
    CALLING_PRECISION,
    MOST_PRECISE,
    PRIOR_FALSE,
    WORTHLESS,
    fading,
    false_share,
)

MOST_PARTS = 10_000
# A part that moves for the first time is believed, until some ten such have failed on its host.
DEBUT_WEIGHT = 5.0
PROVEN_AFTER = 3.0
DISCREDIT = 10.0  # false alarms
#: The bit of a cue that is set if it may be noise.
GUESS = 2 << 32


class Part(Struct, array_like=True):
    """What fetches have found after a part had moved."""

    name: str
    host: int
    channel: int
    true: float = 0.0
    false: float = 0.0
    could_be_false: float = 0.0


PartsState = tuple[list[tuple[int, Part]], list[tuple[int, tuple[int, int]]]]


class Cues:
    def __init__(self) -> None:
        self.parts: dict[int, Part] = {}  # by their cues
        # For each host, how many first moves of a part were false, and how many were checked.
        self._debuts: dict[int, tuple[int, int]] = {}

    def dump(self) -> PartsState:
        return list(self.parts.items()), list(self._debuts.items())

    def restore(self, state: PartsState) -> None:
        self.parts, self._debuts = dict(state[0]), dict(state[1])

    def precision(self, cue: int, host: int) -> float:
        """Return the chance that a move of this part marks a change, beyond guessing."""
        false, checked = self._debuts.get(host, (0, 0)) if cue & GUESS else (0, 0)
        share = (false + PRIOR_FALSE * DEBUT_WEIGHT) / (checked + DEBUT_WEIGHT)
        if part := self.parts.get(cue):
            share = false_share(part.false, part.could_be_false, share)
        return min(max(1 - share, 0), MOST_PRECISE)

    def is_proven(self, cue: int, host: int) -> bool:
        part = self.parts.get(cue)
        return bool(part and part.true >= PROVEN_AFTER and self.precision(cue, host) > 0.8)

    def discredit(self, cue: int, blank: Part) -> None:
        """Take a part for noise without waiting for fetches, which may yet redeem it."""
        if self.precision(cue, blank.host) > WORTHLESS:
            part = self.parts.setdefault(cue, blank)
            part.could_be_false += DISCREDIT
            part.false = part.could_be_false

    def observe(self, moved: Mapping[int, Part], hazard: float, *, changed: bool) -> bool:
        """Learn from a fetch of a page, and say whether that has discredited any part.

        ``moved`` has a blank record for each part that had moved. If the page is as it was, all of
        them were false. If not, the credit goes to those that are believed most.
        """
        host = next(iter(moved.values())).host
        before = {cue: self.precision(cue, host) for cue in moved}
        if (best := max(before, key=before.__getitem__)) & GUESS and best not in self.parts:
            false, checked = self._debuts.get(host, (0, 0))
            self._debuts[host] = false + (not changed), checked + 1
        unchanged, whole = math.exp(-hazard), sum(before.values()) + 0.01 * len(before)
        for cue, blank in moved.items():
            part = self.parts.setdefault(cue, blank)
            is_best = before[cue] == before[best]
            share = is_best * (before[cue] + 0.01) / whole if changed else 1
            memory = fading(not changed, changed * share * unchanged)
            part.true += share * changed
            part.false = memory * (part.false + (not changed))
            part.could_be_false = memory * (part.could_be_false + share * unchanged)
        if len(self.parts) > MOST_PARTS:
            ranked = sorted(self.parts.items(), key=lambda pair: pair[1].true + pair[1].false)
            self.parts = dict(ranked[MOST_PARTS // 2 :])
        steps = product(moved, (CALLING_PRECISION, WORTHLESS))
        return any(self.precision(cue, host) < step <= before[cue] for cue, step in steps)
