"""The bytes of a run: of the real protocol on a board in memory, and of central training."""

import heapq
import lzma
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import numpy as np

from scrapy_fedfresh.federation.admission import Admission
from scrapy_fedfresh.federation.averaging import Update
from scrapy_fedfresh.federation.board import MemoryBoard
from scrapy_fedfresh.federation.crypto import KEY_BYTES
from scrapy_fedfresh.federation.identity import Identity
from scrapy_fedfresh.federation.member import PACED_LOOK_S, Member
from scrapy_fedfresh.federation.pacing import Revisits
from scrapy_fedfresh.graph.pages import PageTable
from scrapy_fedfresh.lab.paper.web import ROUND_S, START
from scrapy_fedfresh.model.columns import Floats, Records

# A round's log is small, and LZMA's usual dictionary takes longer to set up than to fill.
_LZMA = [{"id": lzma.FILTER_LZMA2, "dict_size": 2**20}]
_COMPRESSORS = (zlib.compress, partial(lzma.compress, format=lzma.FORMAT_RAW, filters=_LZMA))
_PAGE_COLUMNS = ("host", "section", "depth", "inlinks", "outlinks", "kind", "newcomer")


class _Noise:
    """A learner with a crawl's revisits and random updates, on which no message's size depends."""

    def __init__(self, revisited_at: Floats, seed: int) -> None:
        self.now = START
        self._revisited_at = revisited_at
        self._spent = 0
        self._rng = np.random.default_rng(seed)

    def revisits(self) -> Revisits:
        return Revisits(int(self._revisited_at.searchsorted(self.now)) - self._spent, self._spent)

    def update(self, agreed: Floats) -> Update:
        return Update(self._rng.normal(0, 0.01, len(agreed)), self.revisits().new)

    def spend(self) -> None:
        self._spent += self.revisits().new

    def agree(self, weights: Floats, number: int, digest: str, record: bytes) -> None:
        """The weights are of no use here."""


@dataclass(frozen=True)
class Exchanged:
    """A member's traffic over a whole run: the mean, leaders included."""

    rounds: float
    payload_bytes: float


def exchange(revisited_at: list[Floats], end: float) -> Exchanged:
    """Run a member with default settings for each node's times of revisits, from joining on."""
    board, admission = MemoryBoard(), Admission.by_secret("simulation", "a board that is in memory")
    learners = [_Noise(times, n) for n, times in enumerate(revisited_at)]
    members = [
        Member(Identity(n.to_bytes(KEY_BYTES)), admission, board, learner)
        for n, learner in enumerate(learners)
    ]
    alarms = [(START, n) for n in range(len(members))]
    while alarms[0][0] < end:
        now, n = alarms[0]
        learners[n].now, member = now, members[n]
        next_at = member.step(now)
        if not (member.in_round or member.ready):  # It would not use the board any sooner.
            next_at = now + PACED_LOOK_S
        heapq.heapreplace(alarms, (next_at, n))
    stats = [member.stats for member in members]
    return Exchanged(
        rounds=fmean(each.rounds_done for each in stats),
        payload_bytes=fmean(each.bytes_sent + each.bytes_received for each in stats),
    )


@dataclass(frozen=True)
class Shipped:
    """One node's logs over a whole run, sent each round, in two forms."""

    #: Each revisit's features, local hazard and outcome: what the trainer takes.
    example_bytes: int
    #: Each fetch's page, time and outcome. The centre would have to derive the features itself.
    fetch_bytes: int


def ship(log: Records, pages: PageTable, end: float) -> Shipped:
    starts = np.arange(START, end, ROUND_S)
    batches = [log[(log["at"] >= at) & (log["at"] < at + ROUND_S)] for at in starts]
    return Shipped(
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
