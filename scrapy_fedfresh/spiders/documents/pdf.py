"""Reads a PDF's text, under the headings that its outline gives."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from scrapy_fedfresh.spiders.documents.document import Document, Job, Passage
from scrapy_fedfresh.spiders.documents.sections import sections

if TYPE_CHECKING:
    from pypdf import PdfReader

_NUMBERING = re.compile(r"^(?:chapter |appendix )?(?:\d+|[a-z](?=[.\d ]))(?:\.\d+)*\.?\s+")


def read_pdf(job: Job) -> Document:
    # It is slow to import, and many sites have no PDF.
    from pypdf import PdfReader

    reader = PdfReader(BytesIO(job.body))
    pages = [_lines(page.extract_text()) for page in reader.pages]
    stated = reader.metadata.title if reader.metadata else None
    title = " ".join(_lines(stated)) if isinstance(stated, str) else ""
    title = title or unquote(urlsplit(job.url).path.rpartition("/")[2])
    outline: defaultdict[int | None, dict[str, tuple[int, str]]] = defaultdict(dict)
    with suppress(Exception):  # The text is worth having without its headings.
        for level, heading, number in _bookmarks(reader, reader.outline, 1):
            outline[number][_bare(heading)] = level, heading

    parts: list[tuple[int, str, list[str]]] = [(0, "", [])]
    for number, lines in enumerate(_without_running_lines(pages)):
        for line in lines:
            if bookmark := outline[number].pop(_bare(line), None):
                parts.append((bookmark[0], bookmark[1], []))
            else:
                parts[-1][2].append(line)
    # Page breaks leave no trace, since an edit moves all that follow it.
    passages = [Passage(level, heading, "\n".join(lines)) for level, heading, lines in parts]
    return Document(title, sections(title, passages, job.max_section_chars))


def _lines(text: str) -> list[str]:
    """A font may map to halves of characters, or to NUL, which databases refuse."""
    lines = text.encode(errors="ignore").decode().replace("\0", "").splitlines()
    return [" ".join(line.split()) for line in lines if line.strip()]


def _bookmarks(
    reader: "PdfReader", entries: list[Any], level: int
) -> Iterator[tuple[int, str, int | None]]:
    for entry in entries:
        if isinstance(entry, list):
            yield from _bookmarks(reader, entry, min(level + 1, 6))
        elif heading := " ".join(_lines(entry.title)):
            yield level, heading, reader.get_destination_page_number(entry)


def _bare(heading: str) -> str:
    """A bookmark and its line may differ in numbering and in spaces."""
    return _NUMBERING.sub("", heading.casefold()).replace(" ", "")


def _without_running_lines(pages: list[list[str]]) -> Iterator[list[str]]:
    """Drop a first or last line that most pages have, but for the page's number."""

    def edges(lines: list[str]) -> dict[int, str]:
        places = [0, len(lines) - 1] if len(lines) > 2 else []
        return {x: re.sub(r"^\d+\b|\b\d+( ?(of|/) ?\d+)?$", "", lines[x]) for x in places}

    shapes = list(map(edges, pages))
    counts = Counter(shape for page in shapes for shape in set(page.values()))
    for lines, page in zip(pages, shapes, strict=True):
        running = {x for x, shape in page.items() if counts[shape] > max(2, len(pages) / 2)}
        yield [line for place, line in enumerate(lines) if place not in running]
