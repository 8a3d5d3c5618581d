"""What keeps differing in a page that changes on every fetch."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import msgpack

from scrapy_fedfresh.change.blocks import Blocks
from scrapy_fedfresh.change.body import Body
from scrapy_fedfresh.change.comparison import Verdict
from scrapy_fedfresh.change.detection import Detection
from scrapy_fedfresh.change.version import Version

FORMAT = 1
# In changes in a row. Study begins one sooner, to have something to compare with.
RESTLESS_AFTER = 3
STUDIED_AFTER = RESTLESS_AFTER - 1
KINDS = ("items", "links", "html", "xml", "json", "bytes")
_MOST_FIELDS = 50
_LONGEST_SAMPLE = 80
_LONGEST_PLACE = 500


class VolatileFields(NamedTuple):
    #: What the page is compared by: one of ``KINDS``.
    kind: str
    #: The fields, selectors or JSON paths that differed last time, each with a sample if any.
    differing: dict[str, str]
    #: Those that differed the time before as well.
    again: list[str]
    #: The fields or selectors that the crawl ignored already.
    ignored: list[str]
    blocks: bytes

    @property
    def culprits(self) -> dict[str, str]:
        """What differs every time, which leaves out a real change that came along once."""
        return {place: self.differing[place] for place in self.again} or self.differing

    def pack(self) -> bytes:
        packed: bytes = msgpack.packb([FORMAT, *self], unicode_errors="replace")
        return packed

    @classmethod
    def unpack(cls, data: bytes) -> VolatileFields | None:
        """Return None for anything but a whole record in this format. The next fetch makes one."""
        try:
            values = msgpack.unpackb(data)
        except (ValueError, TypeError):
            return None
        match values:
            case [int(number), kind, dict(differing), list(again), list(ignored), bytes(blocks)]:
                texts = _all_text([*differing, *differing.values(), *again, *ignored])
                if number == FORMAT and kind in KINDS and texts and set(again) <= set(differing):
                    return cls(kind, differing, again, ignored, blocks)
        return None


def study(
    detection: Detection, verdict: Verdict, body: Body, before: VolatileFields | None
) -> VolatileFields:
    """Find what differs in a page that has changed again, given the study of its last change."""
    kind = _kind(detection, verdict, body)
    if before is None or before.kind != kind:
        before = VolatileFields(kind, {}, [], [], b"")
    if kind == "items":
        differing, digests = dict.fromkeys(verdict.fields[:_MOST_FIELDS], ""), b""
    else:
        blocks = Blocks(body, links=kind == "links")
        digests = blocks.digests()
        if kind in ("html", "xml"):
            differing = blocks.to_ignore(before.blocks, detection, before.differing)
        else:
            differing = blocks.differing(before.blocks)
    differing = {
        place: _shortened(text) for place, text in differing.items() if len(place) <= _LONGEST_PLACE
    }
    again = [place for place in differing if place in before.differing]
    ignored = detection.ignore_fields if kind == "items" else detection.ignore
    return VolatileFields(kind, differing, again, list(ignored), digests)


def _kind(detection: Detection, verdict: Verdict, body: Body) -> str:
    if detection.mode in ("auto", "items"):
        version = Version.unpack(verdict.version)
        if version.content is None or verdict.fields:
            return "items"
        if version.had_requests and not version.had_items:
            return "links"
    return "bytes" if detection.mode == "body" or body.kind == "other" else body.kind


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_SAMPLE else text[: _LONGEST_SAMPLE - 3] + "..."


def _all_text(values: Iterable[object]) -> bool:
    return all(isinstance(value, str) for value in values)
