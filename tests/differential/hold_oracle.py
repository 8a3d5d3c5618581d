"""Judges a scenario's holds by :mod:`tests.differential.rule`. The runner approves a sound site's.

==========  ==================================================================================
false hold  A hold on a day on which the rule calls for none
still held  A hold that approvals have not ended
leak        An item of a broken site that is emitted, though the rule requires a hold
table       On such a day, a row that has neither its last value nor the sound site's
==========  ==================================================================================
"""

from collections import deque

from tests.differential import rule
from tests.differential.runner import FailingPipeline, page_of_key
from tests.differential.scenario import HELD
from tests.differential.spider import SPANNING_TYPES


def describe_hold(hold):
    estimate = "about " * hold.is_estimate
    return f"{hold.gate} {hold.kind} {hold.field}: {estimate}{hold.count} of {hold.total}"


def describe(emitted):
    return f"{emitted.path} {' '.join(f'{name}={x}' for name, x in emitted.item.items())}"


class HoldOracle:
    """What it remembers is the site's and the user's, so it outlives a lost state."""

    def __init__(self):
        self._good = deque(maxlen=2)  # stock's items; a removal may be believed a day late
        self._since = []  # and those of the faulty days since, had the site been sound
        self._table = {}

    def judge(self, round_):
        copies = round_.tested.copies
        table = {} if not copies else copies.export if copies.mirror is None else copies.mirror
        yield from self._false_holds(round_)
        if round_.requires_hold and self._good:
            yield from self._leaks(round_)
            yield from self._spoiled_rows(round_, table)
        self._table = table
        if not round_.day.fault:
            self._good.append(round_.stock.items)
            self._since.clear()
        elif round_.day.fault != HELD:
            self._since.append(round_.healthy.items)

    def _false_holds(self, round_):
        fault, items = round_.day.fault, round_.stock.items
        if fault == "pipeline":
            items = {key: x for key, x in items.items() if not FailingPipeline.fails_on(x)}
        # An estimate speaks for pages that were not fetched, so it is judged by those too.
        outcomes = [items, round_.actual.items] if round_.actual else [items]
        earlier = (*self._good, *self._since)
        is_right = any(rule.allows_hold(x, outcome) for x in earlier for outcome in outcomes)
        for hold in round_.tested.holds:
            if not is_right:
                yield "false hold", describe_hold(hold)
            elif not fault:
                yield "still held", describe_hold(hold)

    def _leaks(self, round_):
        for emitted in round_.tested.emitted:
            if not self._is_sound(round_, emitted.key, emitted.item):
                yield "leak", describe(emitted)

    def _spoiled_rows(self, round_, table):
        # A row that the sound site lacks may be on its way out.
        for key in sorted(table.keys() | (self._table.keys() & round_.healthy.items.keys())):
            row, last = table.get(key), self._table.get(key)
            if row != last and not self._is_sound(round_, key, row):
                yield "table", f"{key} is {row} (before: {last})"

    def _is_sound(self, round_, key, item):
        """What a spider works out from several pages is not held for the harm to one of them."""
        if key.partition("|")[0] in SPANNING_TYPES or page_of_key(key) in round_.unsure:
            return True
        forms = [x.get(key) for x in (round_.healthy.items, *self._good, self._table)]
        return bool(item) and _own_fields(item) in map(_own_fields, filter(None, forms))


def _own_fields(item):
    return filled(item | {"rank": None})


def filled(item):
    """A table cannot tell a missing field from one that is None."""
    return item and {name: x for name, x in item.items() if x is not None}
