"""What nodes would send to a central trainer in each round, and what it would send back."""

import lzma
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from scrapy_fedfresh.frontier.pages import PageTable
from scrapy_fedfresh.lab.paper.web import ROUND_S, START
from scrapy_fedfresh.model.columns import Floats, Records

# A round's log is small, and LZMA's usual dictionary takes longer to set up than to fill.
_LZMA = [{"id": lzma.FILTER_LZMA2, "dict_size": 2**20}]
_COMPRESSORS = (zlib.compress, partial(lzma.compress, format=lzma.FORMAT_RAW, filters=_LZMA))
_PAGE_COLUMNS = ("host", "section", "depth", "inlinks", "outlinks", "kind", "newcomer")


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
