"""What a sitemap, a feed or a robots.txt announces."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple

from scrapy_fedfresh.hints.addresses import resolve
from scrapy_fedfresh.hints.dates import Span, date_span
from scrapy_fedfresh.hints.unpacking import unpack
from scrapy_fedfresh.hints.xml_entries import Document, Record, decode

Kind = Literal["sitemap", "index", "feed", "unreadable"]

# The protocol allows 50,000 entries. Sites overstep that, but a file that is also too large gets
# no more of our time.
MOST_ENTRIES = 250_000
MOST_ENTRIES_IF_TOO_LARGE = 50_000

_MOST_FUTURE_S = 86_400
_SNIFFED_BYTES = 2**16
_KINDS: dict[bytes, Kind] = {b"urlset": "sitemap", b"sitemapindex": "index"}
_HARMLESS = {"bad_date", "future_date"}
_LINE = re.compile(rb"\S[^\r\n]*")
_MARKUP = re.compile(rb"(?:\xef\xbb\xbf|\s)*+<")
_ROBOTS_RULE = re.compile(
    r"(user-agent|(?:dis)?allow|crawl-delay|sitemap)\s*:\s*(\S*)", re.IGNORECASE
)
_URL_START = re.compile(r"https?://", re.IGNORECASE)


class Entry(NamedTuple):
    """The change lies between ``at`` and ``until``. Both are 0 if there is no usable date."""

    url: str
    at: float
    until: float


@dataclass(frozen=True)
class Listing:
    """Each URL comes once. Its absence proves nothing in a feed, or unless ``complete``."""

    kind: Kind
    entries: list[Entry]
    complete: bool
    problems: dict[str, int]


def read_listing(data: bytes, base_url: str, now: float) -> Listing:
    """Return what can be read of ``data``, and count the rest. Never raises."""
    content, cut = unpack(data)
    most = MOST_ENTRIES_IF_TOO_LARGE if cut == "too_large" else MOST_ENTRIES
    tally = _Tally(now)
    if document := Document.find(content, base_url):
        tally.add(document.records(most), most)
        kind = _KINDS.get(document.root, "feed")
        if kind == "sitemap" and tally.news > len(tally.entries) / 2:
            kind = "feed"
        cut = cut or document.problem
    else:
        kind = _text_kind(content[:_SNIFFED_BYTES])
        if kind == "unreadable":
            tally.problems["not_a_listing"] = 1
        else:
            end = max(content.rfind(b"\n"), content.rfind(b"\r"), 0) if cut else len(content)
            lines = _LINE.finditer(content, 0, end)
            tally.add(_text_records(_texts(islice(lines, most + 1)), kind, base_url), most)
            cut = cut or ("too_large" if next(lines, None) else None)
    if cut:
        tally.problems[cut] = 1
    complete = tally.problems.keys() <= _HARMLESS
    return Listing(kind, list(tally.entries.values()), complete, dict(tally.problems))


class _Tally:
    def __init__(self, now: float) -> None:
        self.entries: dict[str, Entry] = {}
        self.problems: Counter[str] = Counter()
        self.news = 0
        self._latest = now + _MOST_FUTURE_S
        self._spans: dict[str, Span | None] = {}

    def add(self, records: Iterable[Record], most: int) -> None:
        for count, record in enumerate(records):
            if count == most:
                self.problems["too_large"] = 1
                break
            if url := resolve(record.address, record.base_url):
                self.entries[url] = self._entry(url, record.dates)
                self.news += record.is_news
            else:
                self.problems["bad_url"] += 1

    def _entry(self, url: str, dates: list[str]) -> Entry:
        _, at, until = self.entries.get(url, (url, 0.0, 0.0))
        for text in dates:
            if text not in self._spans:
                self._spans[text] = date_span(text)
            if not (span := self._spans[text]):
                self.problems["bad_date"] += 1
            elif span[0] > self._latest:
                self.problems["future_date"] += 1
            else:
                # The later of two moments is bounded by the later of each of their bounds.
                at, until = max(at, span[0]), max(until, span[1])
        return Entry(url, at, until)


def _texts(lines: Iterable[re.Match[bytes]]) -> Iterable[str]:
    """The lines that are neither blank nor comments."""
    texts = (decode(line[0]).strip("\ufeff\x1a").strip() for line in lines)
    return (text for text in texts if text and not text.startswith("#"))


def _text_kind(head: bytes) -> Kind:
    if _MARKUP.match(head):
        return "unreadable"
    texts = list(_texts(_LINE.finditer(head)))
    if any(map(_ROBOTS_RULE.match, texts)):
        return "index"
    urls = sum(bool(_URL_START.match(text)) for text in texts)
    return "sitemap" if urls and urls >= len(texts) / 2 else "unreadable"


def _text_records(texts: Iterable[str], kind: Kind, base_url: str) -> Iterable[Record]:
    for text in texts:
        if kind == "sitemap":
            # With no base, a stray line of prose is not taken for a relative URL.
            yield Record("", address=text)
        elif (rule := _ROBOTS_RULE.match(text)) and rule[1].lower() == "sitemap":
            yield Record(base_url, address=rule[2].partition("#")[0])
