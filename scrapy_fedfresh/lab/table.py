"""Reading a CSV file as people and spreadsheets save it."""

import csv
import gzip
import io
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.hints.unpacking import GZIP_MAGIC, unicode_encoding

SEPARATORS = ",;\t| "
MOST_TITLE_LINES = 100

_WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class InputError(FedfreshError):
    """A file cannot be read, or could be read in more than one way."""

    def __init__(self, path: Path | str, line: int | None, cause: str) -> None:
        super().__init__(f"{path}, line {line}: {cause}" if line else f"{path}: {cause}")


def read_lines(path: Path) -> list[str]:
    """Return the lines of a plain or gzipped text file, with their endings."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(path, None, f"cannot be read ({error.strerror}).") from None
    return decode_lines(data, path)


def decode_lines(data: bytes, path: Path | str, *, allow_cp1252: bool = False) -> list[str]:
    """Return the lines in a file's bytes. ``path`` only names it in errors."""
    if data.startswith(GZIP_MAGIC):
        try:
            data = gzip.decompress(data)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(path, None, f"the gzip data is damaged ({error}).") from None
    if data.startswith(_WORKBOOK_MAGIC):
        raise InputError(path, None, "this is a zip file or a workbook. Save it as CSV.")
    encoding = unicode_encoding(data)
    if allow_cp1252 and encoding == "utf-8" and _is_cp1252(data):
        encoding = "cp1252"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        cause = f"the text is not {encoding.upper()}. Save the file as UTF-8."
        raise InputError(path, line, cause) from None
    # Files that were joined have a byte-order mark at each seam. DOS ends a file with Ctrl-Z.
    return list(io.StringIO(text.replace("\ufeff", "").rstrip("\x1a"), newline=None))


def read_table(path: Path, columns: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's line number and its cells in ``columns``, which are in lower case.

    Titles above the header, blank rows, comments and repeats of the header are passed over.
    """
    lines = read_lines(path)
    header_line, separator, header = _find_header(path, lines, columns)
    places = [header.index(column) for column in columns]
    for line, cells in split_rows(path, lines, header_line, separator):
        if not any(cells) or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        if any(cells[len(header) :]):
            cause = f"there are more cells than the header has. Quote any that hold {separator!r}."
            raise InputError(path, line, cause)
        cells.extend([""] * (len(header) - len(cells)))
        wanted = [cells[place] for place in places]
        if not all(wanted):
            raise InputError(path, line, f"the {columns[wanted.index('')]} is missing.")
        if _name(wanted[0]) != columns[0] or list(map(_name, cells[: len(header)])) != header:
            yield line, wanted


def _is_cp1252(data: bytes) -> bool:
    """Whether no part of ``data`` reads as UTF-8 beyond ASCII, and all of it as Windows text."""
    return data.decode("utf-8", "ignore").isascii() and "\ufffd" not in data.decode(
        "cp1252", "replace"
    )


def _find_header(
    path: Path, lines: list[str], columns: Sequence[str]
) -> tuple[int, str, list[str]]:
    """Return the line number, separator and names of the first row that has all the columns."""
    nearest_line, missing = 1, list(columns)
    filled = ((line, text) for line, text in enumerate(lines, 1) if text.strip())
    for line, text in islice(filled, MOST_TITLE_LINES):
        for separator in SEPARATORS:
            cells = csv.reader(
                [text[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True
            )
            names = list(map(_name, next(cells)))
            absent = [column for column in columns if column not in names]
            # A title such as "url time event log" is no header, and nor is a comment.
            if not absent and separator == " " and len(list(filter(None, names))) > len(columns):
                continue
            if not absent:
                if twice := [column for column in columns if names.count(column) > 1]:
                    raise InputError(path, line, f"two columns are called {twice[0]!r}.")
                return line, separator, names
            if len(absent) < len(missing):
                nearest_line, missing = line, absent
    cause = f"there is no column called {missing[0]!r}. The header needs {', '.join(columns)}."
    raise InputError(path, nearest_line, cause if lines else "the file is empty.")


def split_rows(
    path: Path | str, lines: list[str], skipped: int, separator: str
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each row after the first ``skipped`` lines."""
    # Being strict keeps a stray quote from swallowing the rows after it.
    reader = csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(path, line, f"check this row's quotes ({error}).") from None


def _name(cell: str) -> str:
    return cell.strip().lower()
