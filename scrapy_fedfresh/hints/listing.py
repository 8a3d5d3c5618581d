"""What a sitemap, a feed or a robots.txt announces, even if it is gzipped, cut off or enormous."""

import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple

from w3lib.encoding import resolve_encoding

from scrapy_fedfresh.dates import Span, date_span
from scrapy_fedfresh.hints.addresses import resolve
from scrapy_fedfresh.hints.json_entries import json_records
from scrapy_fedfresh.hints.xml_entries import Document, Record
from scrapy_fedfresh.text import detect_encoding

Kind = Literal["sitemap", "index", "feed", "unreadable"]

# The protocol allows 50,000 entries. Sites overstep that, but a file that is also too large gets
# no more of our time.
MOST_ENTRIES = 250_000
MOST_ENTRIES_IF_TOO_LARGE = 50_000

MOST_FUTURE_S = 86_400
_SNIFFED_BYTES = 2**16
_KINDS: dict[bytes, Kind] = {b"urlset": "sitemap", b"sitemapindex": "index"}
_HARMLESS = {"bad_date", "future_date"}
_LINE = re.compile(rb"\S[^\r\n]*")
_MARKUP = re.compile(rb"(?:\xef\xbb\xbf|\s)*+<")
_JSON = re.compile(rb"(?:\xef\xbb\xbf|\s)*+\{")
_ROBOTS_RULE = re.compile(
    r"(user-agent|(?:dis)?allow|crawl-delay|sitemap)\s*:\s*(\S*)", re.IGNORECASE
)
_URL_START = re.compile(r"https?://", re.IGNORECASE)

_REVISION = re.compile(r"(?:rev\d?|diff|oldid|difftype|curid)=.*|(?:do|action)=diff")

MOST_BYTES = 50 * 2**20  # The sitemap protocol's limit.

_MOST_LAYERS = 3
_CHUNK_BYTES = 2**16
_DECLARED_ENCODING = re.compile(rb"""<\?xml[^<>]*encoding\s*=\s*["']([\w-]{1,40})""")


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
    content, cut = _unpack(data)
    most = MOST_ENTRIES_IF_TOO_LARGE if cut == "too_large" else MOST_ENTRIES
    tally = _Tally(now)
    if _JSON.match(content) and (records := json_records(content, base_url)) is not None:
        kind: Kind = "feed"
        tally.add(records, most)
    elif document := Document.find(content, base_url):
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


def without_revision(url: str) -> str:
    """Return the URL of the page of which a wiki's link names a revision or a diff."""
    path, _, query = url.partition("#")[0].partition("?")
    parameters = query.split("&")
    kept = [x for x in parameters if not _REVISION.fullmatch(x)]
    if kept == parameters:
        return url
    return f"{path}?{'&'.join(kept)}" if kept else path


class _Tally:
    def __init__(self, now: float) -> None:
        self.entries: dict[str, Entry] = {}
        self.problems: Counter[str] = Counter()
        self.news = 0
        self._latest = now + MOST_FUTURE_S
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
    texts = (line[0].decode(errors="replace").strip("\ufeff\x1a").strip() for line in lines)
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


def _unpack(data: bytes) -> tuple[bytes, str | None]:
    """Return the content, in UTF-8, and why it ends early.

    The cause is ``too_large``, ``truncated`` or None.
    """
    cause = None
    for _ in range(_MOST_LAYERS):
        if data.startswith(b"\x1f\x8b"):
            data, stopped = _gunzip(data)
            cause = cause or stopped
    if len(data) > MOST_BYTES:
        data, cause = data[:MOST_BYTES], "too_large"
    declared = _DECLARED_ENCODING.search(data, 0, _SNIFFED_BYTES)
    encoding = detect_encoding(data, declared and resolve_encoding(declared[1].decode()))
    if encoding != "utf_8":
        data = data.decode(encoding, "replace").encode(errors="replace")
    return data, cause


def _gunzip(data: bytes) -> tuple[bytes, str | None]:
    content = io.BytesIO()
    cause = None
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as packed:
            while not cause and (chunk := packed.read1(_CHUNK_BYTES)):
                free_bytes = MOST_BYTES - content.tell()
                content.write(chunk[:free_bytes])
                cause = "too_large" if len(chunk) > free_bytes else None
    except gzip.BadGzipFile as error:
        # Page caches append a comment to what is already packed, which does no harm.
        cause = None if str(error).startswith("Not a gzipped file") else "truncated"
    except (EOFError, zlib.error):
        cause = "truncated"
    return content.getvalue(), cause
