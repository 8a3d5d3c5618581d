"""What a coordinator needs to know of other processes. The ``cluster`` package implements it."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from scrapy_fedfresh.coordinator.messages import Code, Demand, Link, Reply, Report, Result
from scrapy_fedfresh.dataset.claims import PageClaims
from scrapy_fedfresh.dataset.writer import DatasetWriter
from scrapy_fedfresh.model.change_model import ModelState
from scrapy_fedfresh.model.columns import Bools, Rows
from scrapy_fedfresh.monitoring.summary import Summary
from scrapy_fedfresh.storage.base import Batch, Change
from scrapy_fedfresh.storage.items import Doubt


class Peers(NamedTuple):
    """The other workers, as last heard of."""

    #: The keys of pages that they took over while this one was silent. Leases remove them.
    took_over: set[int]
    #: Names the run alike in them all. It is a new one when any of them has died.
    run: str = ""
    have_been_met: bool = False
    #: They may yet add pages, or find where a link or an item has gone.
    are_busy: bool = False


class Router(Protocol):
    """Sends what visits have found to where it is stored."""

    def route(self, links: list[Link]) -> list[Link]:
        """Send on the links that are another worker's business, and return the rest."""

    def tell(self, results: list[Result], alters_spider: Callable[[Result], bool]) -> None:
        """Send what visits, which are yet to be recorded, say of pages that the table lacks."""

    def log(self, batch: Batch, key: int, change: Change) -> None:
        """Add a page's change to the change log."""

    def claim(self, writer: DatasetWriter, claims: PageClaims, doubt: Callable[[], Doubt]) -> None:
        """Add a page's claims to the dataset."""

    def share_of(self, host: int) -> float:
        """Return the share of a host's pages that the table has."""

    def are_together(self, url: str, other: str) -> bool:
        """Say whether one shard has all the pages of two URLs' hosts. Any thread may ask."""

    def is_elsewhere(self, url: str, key: int) -> bool:
        """Say whether only another worker can tell if a page is known. Any thread may ask."""

    def are_held(self, rows: Rows) -> Bools:
        """Say which pages are no guests, so that this worker knows every reason to fetch them."""


class Remote(Protocol):
    """Gets at the pages that are not in the table."""

    @property
    def is_whole(self) -> bool:
        """Whether every stored page can be read."""

    @property
    def has_dataset(self) -> bool:
        """Whether the dataset can be read."""

    def borrow(self, keys: Iterable[int]) -> None:
        """Bring pages into the table, with their ancestors, if they are stored."""

    def may_settle(self, doubt: Doubt) -> bool:
        """Say whether this worker knows the pages that an item may have moved to."""

    def confirm(self, entries: list[int]) -> list[int]:
        """Return those of the entries that wait for no page here, nor for another worker's."""


class Totals(Protocol):
    """What is stored of the state as a whole."""

    #: The least time between two summaries.
    interval_s: float
    summary: Summary | None  # the latest

    @property
    def has_fetched(self) -> bool:
        """Whether any page has ever been fetched."""

    def summarise(self, now: float) -> Summary:
        """Count the pages anew."""

    def model_state(self) -> ModelState:
        """Return the model, as it is to be stored."""


class Cluster(Protocol):
    """The processes on one state, as one of them sees them."""

    @property
    def peers(self) -> Peers: ...

    @property
    def remote(self) -> Remote: ...

    @property
    def totals(self) -> Totals: ...

    def join(self, now: float) -> None:
        """Begin a run, or enter the one that others have begun."""

    def begin(self, code: Code, now: float) -> None:
        """Get ready for the first exchange of a crawl."""

    def open_exchange(self, demand: Demand) -> Demand:
        """Return what may be met of a demand."""

    def listen(self, now: float) -> None:
        """Take in what the last commit has learned of the others."""

    def commit(self, report: Report, demand: Demand, now: float, *, last: bool) -> None:
        """Commit an exchange's transaction, and listen."""

    def has_more(self, demand: Demand) -> bool:
        """Say whether work is on its way to this process."""

    def close_exchange(self, reply: Reply, demand: Demand, now: float) -> Reply:
        """Add to a reply what the event loop must know of the others."""

    def leaving(self, report: Report, now: float) -> AbstractContextManager[None]:
        """Surround the last exchange."""

    def holding_all(self, now: float) -> AbstractContextManager[None]:
        """Have every page in the table, for a command that acts in place of a crawl."""
