"""Reading a CSV file as people and spreadsheets save it."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.text import detect_encoding

SEPARATORS = "\t;,| "
# A few million lines. It bounds the memory that a small file can ask for.
MOST_UNPACKED_MB = 256
# What Windows-1252 makes of a path in another alphabet, or of a line of UTF-8 among its own.
_GARBLED_PATH = re.compile(r"/[^\s,;/]*?(?:[\xa1-\xff]{4}|[\xc2-\xc5\xd0][^\0-\x7f\xc0-\xff])")


class InputError(FedfreshError):
    """A file cannot be read, or could be read in more than one way."""

    def __init__(self, path: Path | str, line: int | None, cause: str) -> None:
        super().__init__(f"{path}, line {line}: {cause}" if line else f"{path}: {cause}")


def read_lines(data: bytes, path: Path | str) -> list[str]:
    """Return the lines of a plain or gzipped file. ``path`` only names it in errors."""
    if data.startswith(b"\x1f\x8b"):
        data = _unpacked(data, path)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(path, None, "this is a zip file or a workbook. Save it as CSV.")
    encoding = detect_encoding(data)
    # Files that were joined have several byte-order marks, and DOS ends a file with Ctrl-Z.
    whole = data.decode(encoding, "replace").replace("\ufeff", "").rstrip("\x1a")
    lines = list(io.StringIO(whole, newline=None))
    for line, text in enumerate(lines, 1):
        if "\0" in text:
            raise InputError(path, line, "this is not text. Save the file as text or CSV.")
        if encoding == "cp1252" and _GARBLED_PATH.search(text):
            raise InputError(path, line, "the file is not UTF-8 throughout. Save it as UTF-8.")
    return lines


def _unpacked(data: bytes, path: Path | str) -> bytes:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            file.seek(MOST_UNPACKED_MB * 10**6)  # which keeps nothing that it passes
            if not file.read(1):
                file.rewind()
                return file.read()
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(path, None, f"the gzip data is damaged ({error}).") from None
    cause = f"it unpacks to more than the limit of {MOST_UNPACKED_MB} MB."
    raise InputError(path, None, f"{cause} If that is meant, unpack it first or split it.")


def split_line(text: str, separator: str) -> list[str]:
    """Return the cells of one line, whatever is wrong with it."""
    cut = text.rstrip("\n")[: csv.field_size_limit()]
    cells = next(csv.reader([cut], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def column_name(cell: str) -> str:
    return cell.strip().strip("#:").strip().lower()


def split_rows(
    path: Path | str,
    lines: list[str],
    separator: str,
    header_line: int = 0,
    names: Sequence[str] = (),
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and cells of each filled row below the header, but for its repeats."""
    # Being strict keeps a stray quote from swallowing the rows after it. A space after a closing
    # quote does no harm, so it is taken out first.
    padding = re.compile(rf'" +(?=[{re.escape(separator)}\n]|$)')
    texts = (padding.sub('"', text) if '" ' in text else text for text in lines[header_line:])
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row] + [""] * (len(names) - len(row))
            if names and any(cells[len(names) :]):
                cause = (
                    f"there are more cells than the header has. Quote any that hold {separator!r}."
                )
                raise InputError(path, line, cause)
            if any(cells) and not (names and all(map(str.__eq__, map(column_name, cells), names))):
                yield line, cells
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(path, line, f"check this row's quotes ({error}).") from None
