"""Every stored format: the layouts of rows, the records of pages and hosts, and the documents.

Stored field names outlive any rename. A new field with a default needs no migration, and any
other change is a step in ``migrations.py``.
"""

import re
import struct
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Annotated, Any, Generic, NamedTuple, Protocol, Self, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct, field
from msgspec.structs import astuple, replace

from scrapy_fedfresh.discovery.topic.meaning import StoredMeaning
from scrapy_fedfresh.errors import reading, require_format
from scrapy_fedfresh.frontier.frontier import FrontierState
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.graph.pages import Outcome
from scrapy_fedfresh.model.change_model import ModelState

T = TypeVar("T")

HISTORY_LENGTH = 8
_VISIT = struct.Struct("<IB")
_CHILD = struct.Struct("<qI")
#: In place of a digest of responses: the page's items do not follow from them alone.
UNREPEATABLE = -1
_CHANGED, _BLIND = bytes([Outcome.CHANGED]), bytes([Outcome.FAILED, Outcome.CACHED])


class _Source(Protocol):
    def document(self, name: str) -> Any: ...


@dataclass(frozen=True)
class Document(Generic[T]):
    """A named value of one type. Stores hold it as plain MessagePack."""

    name: str
    type: type[T]
    title: str  # what messages call it
    version: int = 1  # stored in its field "format"

    def read(self, store: _Source) -> T | None:
        stored = store.document(self.name)
        return None if stored is None else self.decode(stored)

    @contextmanager
    def reading(self, store: _Source) -> Iterator[T | None]:
        """Read it for a block that may find its contents malformed."""
        with reading(self.title):
            yield self.read(store)

    def put(self, documents: dict[str, Any], value: T) -> None:
        """Add it to the documents of a batch."""
        documents[self.name] = self.encode(value)

    def encode(self, value: T) -> Any:
        stored = to_plain(value, str_keys=True)  # stores read maps with no other keys
        return stored | {"format": self.version} if isinstance(stored, dict) else stored

    def decode(self, stored: Any) -> T:
        with reading(self.title):
            if isinstance(stored, dict):
                require_format(f"The stored {self.title}", stored.get("format", 1), self.version)
            return msgspec.convert(
                stored, self.type, builtin_types=[bytes], str_keys=True, dec_hook=_from_plain
            )


def to_plain(value: Any, *, str_keys: bool = False) -> Any:
    return msgspec.to_builtins(value, builtin_types=[bytes], str_keys=str_keys, enc_hook=_to_plain)


def _to_plain(value: np.generic | re.Pattern[str]) -> Any:
    return [value.pattern, value.flags] if isinstance(value, re.Pattern) else value.item()


def _from_plain(_: type, value: Any) -> re.Pattern[str]:
    return re.compile(*value)


#: A name, a length if it is a vector, and a little-endian number type: "key:i8" or "inputs:21f2".
Column = Annotated[str, Meta(pattern=r"^[\w.]+:\d{0,4}[biuf][1248]$")]
_Count = Annotated[int, Meta(gt=0, le=2**20)]


class Layout(Struct, frozen=True):
    """How the rows of a state are laid out. It is stored with them, as JSON."""

    version: _Count  # of the format that the data is in
    page: list[Column]
    observation: list[Column]
    features: list[str]  # of an observation's example
    # Redis keeps the heads of rows apart from their tails, so many to a key.
    head_bytes: _Count
    rows_per_key: _Count
    tails_per_key: _Count | None = None  # or else as many as heads

    def pack(self) -> bytes:
        return msgspec.json.encode(self)


def columns_of(row: np.dtype[np.void], prefix: str = "") -> list[Column]:
    columns = []
    for name in row.names or ():
        kind = row[name]
        plain = f"{prefix}{name}:{kind.shape[0] if kind.shape else ''}{kind.base.str[1:]}"
        columns += columns_of(kind, f"{prefix}{name}.") or [plain]
    return columns


def dtype_of(columns: list[Column]) -> np.dtype[np.void]:
    # Numpy would read "21f2" with ``ast``, which Python 3.11 cannot use in two threads at once.
    parts = (column.split(":") for column in columns)
    fields = [(name, f"<{x[-2:]}", (int(x[:-2]),) if x[:-2] else ()) for name, x in parts]
    return np.dtype(fields)


class PageRecord(Struct, array_like=True):
    """What is remembered of a page's last delivered version. Add new fields at the end."""

    version: bytes | None = None
    body: int = 0  # a hash of the response's bytes
    code: int = 0  # a hash of the spider's code that parsed them
    etag: bytes | None = None
    last_modified: bytes | None = None
    final_url: str | None = None  # where redirects led; the validators belong to it
    unchecked: int = 0  # 304s since the last full response
    children: bytes = b""  # each child's key, and a digest of the arguments that it was given
    history: bytes = b""
    volatile: bytes = b""  # what differs, for as long as the page changes on every fetch
    files: bytes = b""  # what media pipelines have stored for each item
    links: bytes | None = None  # the key of every page that it links to
    unused: int = 0  # these two only keep the places of the fields after them
    also_unused: int = 0
    full_fetches: int = 0  # still to be made, since a conditional request failed
    items: bytes = b""  # a digest of each item, and its entry in the dataset
    responses: int = 0  # a digest of its stored responses, 0 for none, or UNREPEATABLE
    dropped: bytes = b""  # digests of the items that a pipeline dropped, to be offered again
    failing_since: int = 0  # the first of the fetches that have failed in a row
    blocks: bytes = b""  # digests of the pieces of its items' text
    was_missing: bool = False  # its last failure was a 404

    def pack(self) -> bytes:
        values = list(astuple(self))
        while values and values[-1] == _NO_RECORD[len(values) - 1]:
            values.pop()
        return msgspec.msgpack.encode(values)

    @classmethod
    def unpack(cls, data: bytes | None) -> Self:
        """A malformed record counts as none, so the page's items are emitted again."""
        with suppress(msgspec.DecodeError, ValueError):
            record = msgspec.msgpack.decode(data or b"\x90", type=cls)
            cut = len(record.children) % _CHILD.size, len(record.history) % _VISIT.size
            keys = len(record.links or b"") % 8, len(record.dropped) % 8, len(record.items) % 16
            if not any((*cut, *keys, len(record.blocks) % 4)):
                return record
        return cls()

    def child_arguments(self) -> dict[int, int]:
        return dict(_CHILD.iter_unpack(self.children))

    def set_child_arguments(self, digests: dict[int, int]) -> None:
        self.children = b"".join(_CHILD.pack(*child) for child in digests.items())

    def linked_pages(self) -> Sequence[int]:
        return struct.unpack(f"<{len(self.links) // 8}q", self.links) if self.links else ()

    def set_linked_pages(self, keys: Collection[int]) -> None:
        self.links = struct.pack(f"<{len(keys)}q", *keys) if keys else None

    def revalidated(self) -> Self:
        """Return the record after a 304."""
        return replace(self, unchecked=self.unchecked + 1, volatile=b"", failing_since=0)

    def visits(self) -> list[tuple[int, Outcome]]:
        return [(at, Outcome(outcome)) for at, outcome in _VISIT.iter_unpack(self.history)]

    def changes_in_a_row(self) -> int:
        """Count the latest fetches that found a change, passing over those that saw nothing."""
        outcomes = self.history[_VISIT.size - 1 :: _VISIT.size].translate(None, _BLIND)
        return len(outcomes) - len(outcomes.rstrip(_CHANGED))

    def add_visit(self, at: float, outcome: Outcome) -> None:
        history = self.history + _VISIT.pack(int(at), outcome)
        self.history = history[-HISTORY_LENGTH * _VISIT.size :]


_NO_RECORD = astuple(PageRecord())


class HostRecord(Struct):
    """What outlives a run of a host. Redis shifts fields that end in ``_at`` or ``_until``."""

    rest_until: float = 0.0  # by Retry-After or back-off
    next_at: float = 0.0  # by Crawl-delay
    back_offs: int = 0
    honest: bool = False  # its validators were seen to change with a page
    distrusted_until: float = 0.0


def host_records(stored: dict[str, Any]) -> dict[str, HostRecord]:
    with reading("record of a host"):
        return msgspec.convert(stored, dict[str, HostRecord])


class RobotsRecord(Struct):
    """What outlives a run of a site's robots.txt. Each has a document of its own."""

    text: str | None = None  # its bytes as Latin-1, if it has ever been read
    failing_since: float = 0.0  # if it never has

    @classmethod
    def document(cls, origin: str) -> "Document[RobotsRecord]":
        return Document(f"robots:{origin}", cls, "record of a robots.txt")


class Round(NamedTuple):
    at: float
    number: int
    digest: str
    used: bool


class Agreement(Struct):
    """The last model that a federation agreed on."""

    name: str | None
    round: int
    digest: str
    used: bool
    record: bytes
    rounds: list[Round] = []


class FederationStatus(Struct):
    """A federation as the last crawl that joined it saw it."""

    name: str
    needed: int
    members: int = 0
    rounds_done: int = 0
    rounds_aborted: int = 0
    last_abort: tuple[float, str | None] | None = None  # its time and cause
    problem: str | None = None


class StoredSummary(Struct, frozen=True):
    at: float
    pages: int
    unfetched: int
    gone: int
    failing: int
    undelivered: int
    too_soon: int  # pages within their minimum interval
    balance: float | None
    price_s: float  # the fresh time that a revisit must buy
    run_gap_s: float
    sample: bytes = field(name="outlook")  # some pages' freshness, rate and weight
    due: int = 0  # stored pages that were refreshed, or of which there is word of a change
    resting: int = 0  # the other stored pages that may be revisited
    deadlines: bytes = b""  # when a sample of those reach their maximum interval
    changes: int | None = None  # found by the last eight revisits of each page
    unlinked: int = 0  # and not gone
    unlinked_starts: int = 0  # those of them that ``Spider.start`` once yielded
    context_pages: int = 0
    unvisited: int = 0  # linked pages that the run has spared a fetch
    unvisited_extras: int = 0  # one for each of those that redirects, and each that has steps

    def __post_init__(self) -> None:
        if len(self.sample) % 12 or len(self.deadlines) % 8:
            raise ValueError("its sample is cut short")


class StoredHistory(Struct):
    began_at: float
    at: float
    bin_s: float
    bins: bytes
    counted: list[tuple[bytes, int]]
    queue: bytes
    groups: bytes


class HostHints(NamedTuple):
    host: str
    believed: bool
    precision: float
    missed: float
    checked: float


class CardKind(NamedTuple):
    example: str | None  # a list that has it
    pages: int  # that it vouches for
    trust: str
    coverage: float
    checked: float
    name: str | None
    believed: list[str]  # parts
    ignored: list[str]


class HintSource(NamedTuple):
    url: str
    pages: int
    trust: str
    coverage: float
    precision: float
    checked: float


class Subpages(NamedTuple):
    called: bool
    precision: float


class HintsOfHost(NamedTuple):
    host: str
    cards: list[CardKind]
    sources: list[HintSource]
    subpages: Subpages | None


class HintSaving(NamedTuple):
    readings: int = 0
    confirmed: int = 0
    fetches: int = 0


class HintUse(Struct):
    saving: HintSaving = HintSaving()
    #: How many kinds of card and sources have each verdict.
    cards: dict[str, int] = {}
    sources: dict[str, int] = {}
    hosts: list[HintsOfHost] = []


class Overview(Struct, array_like=True):
    format: int = 1
    #: The requests that each worker has sent, by slot of time.
    spending: dict[str, list[tuple[int, int]]] = {}
    #: The keys of pages last seen to change on every fetch. Their records say if they still do.
    volatile: list[int] = []
    #: The hosts whose hints are least believed, of all that have had some checked.
    hints: list[HostHints] = []
    hint_hosts: int = 0
    believed_hosts: int = 0
    hint_use: HintUse = field(default_factory=HintUse)


class FieldChanges(NamedTuple):
    fields: tuple[str, ...]
    announced: bool  # by a hint
    pages: int


class Run(Struct, frozen=True):
    """One worker's part of a run, or the sum of those."""

    name: str  # the same in all its workers
    worker: str
    began_at: float
    ended_at: float  # or when it was last stored
    continuous: bool = False
    cut_short: bool = False
    has_key: bool = False
    pages: int = 0  # of the whole state, as are the next two
    unvisited: int = 0
    unvisited_extras: int = 0
    counts: dict[str, int] = {}
    changes: list[FieldChanges] = []

    def count(self, name: str) -> int:
        return self.counts.get(name, 0)


class Runs(Struct):
    parts: list[Run] = []  # those of one run together, and the latest last


class LeftOutPages(Struct):
    """Counts over all runs, and the latest URLs, by reason."""

    counts: dict[str, int] = {}
    recent: dict[str, list[str]] = {}


class IgnoredParams(Struct):
    """The URL parameters that the pages' keys leave out."""

    names: tuple[str, ...] = ()
    merging: tuple[str, ...] = ()  # while pages are given new keys, all that may be concerned


class ContextEvidence(Struct):
    """What visits have done to the cookies and the spider, under one version of its code."""

    code: int | None = None
    scope: int | None = None
    pipelines: int | None = None
    leaves: int = 0  # visits to pages without children
    counts: dict[str, int] = {}  # of those, by effect
    callbacks: dict[str, str] = {}  # an effect that each has had on a page with children


class DateFields(Struct):
    """What fetches have shown of the dates that move when the same bytes are parsed again."""

    code: int = 0
    #: By callback and field, whether it drifts, as "3 days ago" does, or is still right.
    drifts: dict[str, bool] = {}


class RunRecord(Struct):
    """The items that no page yields."""

    page: bytes = b""  # a packed ``PageRecord``
    refills: int | None = None  # of the dataset, when that last had the items that it claims
    pipelines: int | None = None  # a digest of those that all its items have passed
    #: The workers that may not have delivered what they emitted, each with the name of its run.
    undelivered: dict[str, str] = {}


class SourceWrites(Struct):
    """How many sources have been written, and the keys of the latest."""

    count: int = 0
    latest: list[int] = []


class ShardProgress(Struct):
    """How far a shard has read the mail that each shard keeps."""

    cursors: list[int]
    done_in: str = ""  # a single run that has no more to do in it


class ShardSettings(Struct):
    """What the rows of a shard were last brought in line with."""

    rules: int = 0  # digests
    code: int | None = None
    scope: int | None = None
    refills: int = 0  # of the dataset
    pipelines: int | None = None


class ShardSummary(Struct):
    summary: StoredSummary
    unfilled: int  # pages whose items the dataset lacks
    filling: int  # those of them that may yet answer
    refills: int


REPLACED_PAGE = np.dtype([("key", "<i8"), ("factor", "<f4")])


class ReplacedPages(Struct):
    pages: bytes  # rows of REPLACED_PAGE

    def __post_init__(self) -> None:
        np.frombuffer(self.pages, REPLACED_PAGE)


FRONTIER = Document("frontier", FrontierState, "budget")
POLICY = Document("policy", Policy, "record of the settings")
MODEL = Document("model", ModelState, "model", version=2)
FEDERATION = Document("federation", Agreement, "federated model")
FEDERATION_STATUS = Document("standing", FederationStatus, "federation status")
SUMMARY = Document("summary", StoredSummary, "summary")
HISTORY = Document("history", StoredHistory, "history")
OVERVIEW = Document("overview", Overview, "overview")
RUNS = Document("runs", Runs, "record of runs")
LEFT_OUT = Document("left_out", LeftOutPages, "record of pages left out")
IGNORED_PARAMS = Document("ignored_params", IgnoredParams, "record of ignored parameters")
CONTEXT = Document("context", ContextEvidence, "record of context pages")
DATE_FIELDS = Document("date_fields", DateFields, "record of date fields")
RUN_RECORD = Document("run", RunRecord, "record of the start's items")
DICTIONARIES = Document("dictionaries", dict[str, int], "record of dictionaries")
REPLACED = Document("replaced", ReplacedPages, "record of replaced pages")
SOURCE_WRITES = Document("source_writes", SourceWrites, "record of sources")
MEANING = Document("meaning", StoredMeaning, "topic")
SCORERS = Document("scorers", list[list[float]], "population of link scorers")
# Each shard has its own, and dumps leave them out.
SHARD_PROGRESS = Document("shard:progress", ShardProgress, "record of a shard's mail")
SHARD_SETTINGS = Document("shard:settings", ShardSettings, "record of a shard's settings")
SHARD_SUMMARY = Document("shard:summary", ShardSummary, "summary of a shard")
# Digests of the remote feeds that have been written.
FEEDS = Document("feeds", list[str], "record of feeds")
# The digest of a dump, while it is being loaded.
LOADING = Document("loading", str, "record of a load")
# These are large, so their modules in ``discovery`` encode them, each with a format number.
LINKS = Document("links", bytes, "link graph")
TRAPS = Document("traps", bytes, "record of crawler traps")
TOPIC = Document("topic", bytes, "topic")
