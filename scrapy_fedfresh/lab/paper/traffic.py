"""The bytes of a round: of the real protocol on a board in memory, and of central training."""

import heapq
import lzma
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.federation.admission import Admission
from scrapy_fedfresh.federation.averaging import Update
from scrapy_fedfresh.federation.board import MemoryBoard
from scrapy_fedfresh.federation.identity import Identity
from scrapy_fedfresh.federation.member import Member
from scrapy_fedfresh.frontier.pages import PageTable
from scrapy_fedfresh.lab.paper.web import ROUND_S, START
from scrapy_fedfresh.model.columns import Floats, Records

FEWEST_NODES = 3
_COUNTED_ROUNDS = 2

# A round's log is small, and LZMA's usual dictionary takes longer to set up than to fill.
_LZMA = [{"id": lzma.FILTER_LZMA2, "dict_size": 2**20}]
_COMPRESSORS = (zlib.compress, partial(lzma.compress, format=lzma.FORMAT_RAW, filters=_LZMA))
_PAGE_COLUMNS = ("host", "section", "depth", "inlinks", "outlinks", "kind", "newcomer")


class _Noise:
    """A learner whose updates are random, since a message's size does not depend on them."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def update(self, agreed: Floats) -> Update:
        return Update(self._rng.normal(0, 0.01, len(agreed)), 256)

    def spend(self) -> None:
        """Each update is new, so there is none to forget."""

    def agree(self, weights: Floats, number: int, digest: str, record: bytes) -> None:
        """The weights are of no use here."""


def round_bytes(nodes: int) -> float:
    """Return what a member sends and receives in a round: the mean, the leader included."""
    board, admission = MemoryBoard(), Admission.by_secret("simulation", "a board that is in memory")
    members = [
        Member(Identity.generate(), admission, board, _Noise(n), interval_s=ROUND_S)
        for n in range(nodes)
    ]
    alarms = [(0.0, n) for n in range(nodes)]

    def bytes_after(rounds: int) -> int:
        while any(member.stats.rounds_done < rounds for member in members):
            now, n = heapq.heappop(alarms)
            if now > 4 * rounds * ROUND_S:
                raise FedfreshError(f"A federation of {nodes} did not finish {rounds} rounds.")
            heapq.heappush(alarms, (members[n].step(now), n))
        return sum(member.stats.bytes_sent + member.stats.bytes_received for member in members)

    # The first round also pays for joining.
    joining = bytes_after(1)
    return (bytes_after(1 + _COUNTED_ROUNDS) - joining) / _COUNTED_ROUNDS / nodes


@dataclass(frozen=True)
class Shipped:
    """One node's logs over whole rounds, in two forms."""

    rounds: int
    fetches: int
    #: Each revisit's features, local hazard and outcome: what the trainer takes.
    example_bytes: int
    #: Each fetch's page, time and outcome. The centre would have to derive the features itself.
    fetch_bytes: int


def ship(log: Records, pages: PageTable, since: float, end: float) -> Shipped:
    starts = np.arange(since, end, ROUND_S)
    batches = [log[(log["at"] >= at) & (log["at"] < at + ROUND_S)] for at in starts]
    return Shipped(
        rounds=len(batches),
        fetches=sum(map(len, batches)),
        example_bytes=sum(packed_size(_examples(batch)) for batch in batches),
        fetch_bytes=sum(packed_size(_fetches(batch, pages)) for batch in batches),
    )


def weights_size(weights: Floats) -> int:
    return packed_size([weights.astype("<f4")])


def packed_size(columns: Iterable[Records]) -> int:
    """Return the least size under two compressors, with values whole or split into byte planes."""
    cells = [np.ascontiguousarray(c).view(np.uint8).reshape(len(c), c.itemsize) for c in columns]
    layouts = (b"".join(cell.tobytes(order) for cell in cells) for order in ("C", "F"))
    return min(len(compress(data)) for data in layouts for compress in _COMPRESSORS)


def _examples(batch: Records) -> list[Records]:
    examples = batch["example"][batch["taught"]]
    return [*examples["features"].T, examples["hazard"].astype("<f2"), examples["changed"]]


def _fetches(batch: Records, pages: PageTable) -> list[Records]:
    rows = np.array([pages.find(key) for key in batch["key"].tolist()], "<u4")
    # The centre keeps what it was told of a page, so that is sent with the first fetch only.
    new = rows[~batch["taught"]]
    gaps_s = np.diff(batch["at"].round(), prepend=START).astype("<u4")
    return [rows, gaps_s, batch["outcome"], *(pages[name][new] for name in _PAGE_COLUMNS)]
