"""The steps from each stored format to the next, which SQLite, Redis and dumps share.

A store reads an older state through a ``Conversion``, in memory. To migrate the state, its first
writer stores what it reads, in one atomic switch.
``docs/reference/formats.md`` says how to add a step.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from scrapy_fedfresh.errors import require_format
from scrapy_fedfresh.frontier.outcomes import OBSERVATION
from scrapy_fedfresh.graph.pages import HEAD, ORPHAN, PAGE, START, TAIL, Flag
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.model.columns import Records
from scrapy_fedfresh.model.network import FEATURES
from scrapy_fedfresh.storage.schema import Layout, columns_of, dtype_of

_FEATURES = "example.features"
# A string of rows just fits one of Redis's allocations. Smaller ones would waste less in the last,
# but a script has to declare them all.
_STRING_BYTES = 2**24 - 64
# Up to format 4, these flags marked the rows of sources, whose keys were salted.
OWN, FOUND = 1 << 7, 1 << 28
NAMED_SALT, FOUND_SALT = 0x5EED_FEED_5EED_FEED, 0x0F0D_FEED_0F0D_FEED

_words = str.split
# Format 1 stored no layout. This is the one that it had.
FIRST_LAYOUT = Layout(
    version=1,
    page=_words("""
        key:i8 parent:i8 target:i8 retry_at:f8 flags:u2 arguments:u4 priority:i4 rule:u2
        failures:u1 misses:u1 content:u2 body:u2 popularity:i1 authority:i1 hub:i1 yields:u1
        born_at:f8 fetched_at:f8 changed_at:f8 changes:f4 exposure_s:f4 recent_changes:f4
        recent_exposure_s:f4 size_bytes:f4 max_age_s:f4 host:u4 section:u4 depth:u2 inlinks:u2
        outlinks:u2 revisits:u2 outcomes:u1 kind:u1 hint:u1 newcomer:b1 source:u4 lastmod:f8
        version:u4 twin:i8 worth:f4 demotion:i1 relevance:u1 barren:u1
    """),
    observation=_words("""
        key:i8 at:f8 outcome:u1 taught:b1 modified_at:f8 example.features:21f2 example.hazard:f4
        example.gap_s:f4 example.page:u4 example.changed:b1
    """),
    features=_words("""
        hazard burst rhythm stage page_against_section section_against_host recent_against_page
        likeness host_mood section_mood changes quiet_for youth last_changed last_but_one_changed
        depth inlinks outlinks is_html is_data cache_lifetime
    """),
    head_bytes=122,
    rows_per_key=2147,
)


@dataclass(frozen=True)
class Step:
    """What a format changes. Columns and features go by name, and new ones start at zero."""

    #: New SQLite tables, as after CREATE TABLE. New Redis keys need no step.
    tables: Sequence[str] = ()
    #: Tables whose contents a crawl can do without.
    dropped_tables: Sequence[str] = ()
    #: Given rows as they were stored and as they are now laid out, it fills in the latter.
    pages: Callable[[Records, Records], None] | None = None
    #: By name, what turns a document's plain value into the next format's.
    documents: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)


def _add_manifest(model: Any) -> Any:
    return {**model, "format": 2, "features": FIRST_LAYOUT.features, "widths": [21, 24, 12, 2]}


def _guess_flags(stored: Records, pages: Records) -> None:
    """Each guess holds until the page's next full fetch, or the next review of its links."""
    flags = pages["flags"]
    was_unlinked = flags & Flag.UNLINKED > 0
    flags[was_unlinked] ^= Flag.UNLINKED | Flag.DETACHED
    flags[(flags & (Flag.FETCHED | OWN) == Flag.FETCHED) & (pages["outlinks"] == 0)] |= (
        Flag.HAS_ITEMS
    )
    flags[pages["outlinks"] > 0] |= Flag.REPARSE  # which puts its links in its record
    flags[(pages["parent"] == START) & (pages["arguments"] == 0)] |= Flag.SEEDED


def _give_reasons(stored: Records, pages: Records) -> None:
    """Two flags stood for all reasons, and unlinked pages were kept by default."""
    flags, (forced, called) = pages["flags"], (4, 64)
    pages["reasons"][flags & forced > 0] |= int(Reason.UNDELIVERED)
    pages["reasons"][flags & called > 0] |= int(Reason.HINT)
    flags &= ~np.uint32(forced | called)
    flags[flags & (Flag.DETACHED | Flag.UNLINKED) > 0] |= Flag.ARCHIVED
    pages["tokens"] = 0  # URLs are digested in another way, and each link gives the new digest
    # ``old_sources`` does the rest. Until then, no command must take a source for a start page.
    pages["log"][pages["log"] != 0] ^= FOUND_SALT
    pages["parent"][(flags & OWN > 0) & (pages["parent"] == START)] = ORPHAN


def _cell_tables(names: str) -> list[str]:
    return [f"{name} (number INTEGER PRIMARY KEY, value BLOB NOT NULL)" for name in names.split()]


# The first leads from format 1 to format 2. A step never changes once it is released.
STEPS = [
    Step(tables=["layout (value BLOB NOT NULL)"], documents={"model": _add_manifest}),
    Step(pages=_guess_flags),
    Step(tables=_cell_tables("item_entries item_events item_digests item_doubts snapshots cards")),
    Step(
        tables=_cell_tables("item_holders item_moves responses dictionaries sources"),
        dropped_tables=["snapshots"],
        pages=_give_reasons,
        documents={"outages": lambda _: None},  # the next run judges such a host anew
    ),
]
DROPPED_TABLES = {name for step in STEPS for name in step.dropped_tables}

LAYOUT = Layout(
    version=len(STEPS) + 1,
    page=columns_of(PAGE),
    observation=columns_of(OBSERVATION),
    features=list(FEATURES),
    head_bytes=HEAD.itemsize,
    rows_per_key=_STRING_BYTES // HEAD.itemsize,
    tails_per_key=_STRING_BYTES // TAIL.itemsize,
)


class Conversion:
    """Reads what was stored in some layout as the present one has it."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.steps = STEPS[layout.version - 1 :]
        self.page, self.observation = dtype_of(layout.page), dtype_of(layout.observation)
        self.is_needed = layout != LAYOUT
        self.changes_pages = layout.page != LAYOUT.page or any(step.pages for step in self.steps)
        self.changes_observations = (
            layout.observation != LAYOUT.observation or layout.features != LAYOUT.features
        )

    def pages(self, data: bytes) -> Records:
        if not self.changes_pages:
            return np.frombuffer(bytearray(data), PAGE)
        from numpy.lib.recfunctions import assign_fields_by_name  # slow, and seldom needed

        stored = np.frombuffer(data, self.page)
        pages = np.zeros(len(stored), PAGE)
        assign_fields_by_name(pages, stored)
        for step in self.steps:
            if step.pages:
                step.pages(stored, pages)
        return pages

    def observations(self, data: bytes) -> Records:
        if not self.changes_observations:
            return np.frombuffer(data, OBSERVATION)
        stored = np.frombuffer(data, self.observation)
        found = np.zeros(len(stored), dtype_of(LAYOUT.observation))
        for name in {*(stored.dtype.names or ())} & {*(found.dtype.names or ())} - {_FEATURES}:
            found[name] = stored[name]
        for place, name in enumerate(self.layout.features):
            if name in FEATURES:
                found[_FEATURES][:, FEATURES.index(name)] = stored[_FEATURES][:, place]
        return found.view(OBSERVATION)

    def document(self, name: str, value: Any) -> Any:
        for step in self.steps:
            if value is not None and name in step.documents:
                value = step.documents[name](value)
        return value


def conversion_from(subject: str, version: int, layout: bytes | None) -> Conversion:
    """Refuse a newer format. The layout's own version is the lower during a migration."""
    require_format(subject, version, LAYOUT.version)
    if version == 1 and not layout:
        return Conversion(FIRST_LAYOUT)
    try:
        return Conversion(msgspec.json.decode(layout or b"", type=Layout))
    except msgspec.DecodeError as error:
        raise ValueError(f"its layout is malformed: {error}") from error
