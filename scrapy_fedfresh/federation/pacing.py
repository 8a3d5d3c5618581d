"""Who has enough new evidence for a seat in a round, and when a round is worth its bytes."""

from typing import NamedTuple

from scrapy_fedfresh.dates import DAY_S

# With two in a sum, each could work out the other's update.
MIN_NODES = 3
# No node takes a seat with fewer new revisits than this, however often rounds are asked for.
LEAST_EXAMPLES = 16
# Left to itself, a node waits until its evidence has doubled, within these bounds. Rounds are
# then frequent while a crawl is young and each teaches much, and cost less than its log later.
FIRST_EXAMPLES = 128
MOST_EXAMPLES = 4096
# How long a node that is ready waits for the rest. A fuller round hides each update better.
PATIENCE_S = DAY_S


class Revisits(NamedTuple):
    """A node's evidence: what came since its last update, and what came before."""

    new: int
    old: int

    def earn_seat(self, *, paced: bool) -> bool:
        wanted = min(max(self.old, FIRST_EXAMPLES), MOST_EXAMPLES) if paced else LEAST_EXAMPLES
        return self.new >= wanted


def is_due(ready: int, members: int, min_nodes: int, waited_s: float) -> bool:
    """Say whether a node that has been ready for ``waited_s`` should call a paced round."""
    return ready >= min_nodes and (ready >= members or waited_s >= PATIENCE_S)
