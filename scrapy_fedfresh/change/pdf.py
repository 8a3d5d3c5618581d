"""What a PDF says: its text, images, annotations and attachments, without its dates and ids.

The limits count work and not time, so that one file always has one digest.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from typing import Any

from cachetools import LRUCache, cached
from xxhash import xxh3_128, xxh3_128_digest

from scrapy_fedfresh.change.detection import Detection

MAX_PDF_MB = 8
_MAX_OBJECTS = 50_000
_MAX_UNPACKED_BYTES = 64 * 2**20
# Reading text is slow and holds up the event loop. Past either limit, the remaining pages are
# compared by their drawing instructions, where a new layout of the same text is a change.
_MAX_READ_BYTES = 200_000
_MAX_OPERATORS = 30_000

# These lead to other pages, or to what carries a date or an id: fonts and colour profiles do.
_SKIPPED = frozenset(
    {
        *("/Parent", "/P", "/Dest", "/D", "/B", "/Metadata", "/PieceInfo", "/LastModified"),
        *("/M", "/NM", "/CreationDate", "/ModDate", "/FontDescriptor", "/ColorSpace", "/Group"),
        *("/BaseFont", "/Name", "/Length", "/Filter", "/DecodeParms"),
    }
)
_DATES_AND_IDS = re.compile(
    rb"/(?:Creation|Mod)Date\s*\([^()]{0,40}\)|/ID\s*\[[<>\s0-9A-Fa-f]{0,200}\]"
)


class _TooMuchError(Exception):
    pass


def is_pdf(data: bytes) -> bool:
    return data.startswith(b"%PDF-")


def undated(data: bytes) -> bytes:
    """A digest of the bytes less the dates and ids that show, for a file that cannot be read."""
    return xxh3_128_digest(_DATES_AND_IDS.sub(b"", data))


@cached(LRUCache(maxsize=16), key=lambda detection, data: (detection, xxh3_128_digest(data)))
def pdf_digest(detection: Detection, data: bytes) -> bytes | None:
    """None if the file is damaged, needs a password or is too large."""
    if len(data) > MAX_PDF_MB * 2**20:
        return None
    # It is slow to import, and few crawls need it.
    from pypdf import apply_configuration

    with (
        suppress(Exception),  # A parser fails in many ways.
        _quiet(),
        apply_configuration(
            zlib_maximum_output_length=MAX_PDF_MB * 2**20,
            lzw_maximum_output_length=MAX_PDF_MB * 2**20,
            page_tree_maximum_entries=_MAX_OBJECTS // 10,
            jbig2dec_binary=None,
        ),
    ):
        return _Reader(detection).digest(data)
    return None


@contextmanager
def _quiet() -> Iterator[None]:
    """Keep a file's small flaws out of the log of a crawl that did not ask to read it."""
    logger = logging.getLogger("pypdf")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


class _Reader:
    def __init__(self, detection: Detection) -> None:
        self._detection = detection
        self._objects = self._unpacked_bytes = self._read_bytes = self._operators = 0
        self._streams: dict[int, bytes] = {}

    def digest(self, data: bytes) -> bytes | None:
        from pypdf import PdfReader

        reader = PdfReader(BytesIO(data))
        digest = xxh3_128()
        for page in reader.pages:
            text = self._text(page)
            # A page without text may be a scan or a drawing.
            drawn = [page.get("/Resources"), page.get("/Annots"), *([] if text else [page])]
            parts = sorted(self._parts(drawn, set(), with_drawing=not text))
            words = " ".join(self._detection.cut(text).split())
            digest.update(xxh3_128_digest(repr([words, parts]).encode(errors="replace")))
        root: Any = reader.root_object
        names = root["/Names"] if "/Names" in root else {}  # noqa: SIM401 (get gives a reference)
        form = root["/AcroForm"] if "/AcroForm" in root else {}  # noqa: SIM401
        rest = [names.get("/EmbeddedFiles"), form.get("/Fields"), form.get("/XFA")]
        digest.update(b"".join(sorted(self._parts(rest, set(), with_drawing=False))))
        return digest.digest() if len(reader.pages) else None

    def _text(self, page: Any) -> str:
        """The page's text, or nothing once the limits on reading are reached."""
        if self._read_bytes > _MAX_READ_BYTES or self._operators > _MAX_OPERATORS:
            return ""
        unpacked_bytes = self._unpacked_bytes
        drawing = [page.get("/Contents"), page.get("/Resources")]
        list(self._parts(drawing, set(), with_drawing=True))
        self._read_bytes += self._unpacked_bytes - unpacked_bytes
        if self._read_bytes > _MAX_READ_BYTES:
            return ""
        with suppress(_TooMuchError):
            text = page.extract_text(visitor_operand_before=self._count_operator)
            # pypdf passes over an error within a form, and goes on.
            if self._operators <= _MAX_OPERATORS:
                return " ".join(text.split())
        return ""

    def _count_operator(self, *_: object) -> None:
        self._operators += 1
        if self._operators > _MAX_OPERATORS:
            raise _TooMuchError

    def _parts(self, value: Any, seen: set[int], *, with_drawing: bool) -> Iterator[bytes]:
        """Digests of the strings and streams within ``value``, and of its fields' values.

        Names are left out, as some writers make them up anew. Text that has been read needs
        neither its fonts nor the forms that draw it.
        """
        value = value.get_object() if hasattr(value, "get_object") else value
        if isinstance(value, bytes) or (isinstance(value, str) and not value.startswith("/")):
            text = self._detection.cut(value) if isinstance(value, str) else value.hex()
            yield xxh3_128_digest(text.encode(errors="replace"))
        if not isinstance(value, dict | list) or id(value) in seen:
            return
        seen.add(id(value))
        self._objects += 1
        if self._objects > _MAX_OBJECTS:
            raise _TooMuchError
        if isinstance(value, dict):
            if hasattr(value, "get_data") and (with_drawing or value.get("/Subtype") != "/Form"):
                yield self._stream(value)
            if "/T" in value and "/V" in value and isinstance(value["/V"], str):  # a form's field
                yield xxh3_128_digest(
                    ascii([value["/T"], self._detection.cut(value["/V"])]).encode()
                )
            value = [
                inner
                for key, inner in value.items()
                if key not in _SKIPPED and (with_drawing or key != "/Font")
            ]
        for inner in value:
            yield from self._parts(inner, seen, with_drawing=with_drawing)

    def _stream(self, stream: Any) -> bytes:
        from pypdf.generic import StreamObject

        if id(stream) not in self._streams:
            if stream.get("/Subtype") == "/Image":
                data = StreamObject.get_data(stream)  # as it is packed
            else:
                data = stream.get_data()
                self._unpacked_bytes += len(data)
            if self._unpacked_bytes > _MAX_UNPACKED_BYTES:
                raise _TooMuchError
            self._streams[id(stream)] = xxh3_128_digest(data)
        return self._streams[id(stream)]
