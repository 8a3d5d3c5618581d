"""Reading a CSV file as people and spreadsheets save it."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.text import decode, detect_encoding

SEPARATORS = "\t;,| "
# A few million lines. It bounds the memory that a small file can ask for.
MOST_UNPACKED_MB = 256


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
    # DOS ends a file with Ctrl-Z.
    lines = list(io.StringIO(decode(data).rstrip("\x1a"), newline=None))
    for line, text in enumerate(lines, 1):
        if "\0" in text:
            raise InputError(path, line, "this is not text. Save the file as text or CSV.")
    # No one encoding fits files that were joined, or UTF-8 with a damaged byte.
    if detect_encoding(data).startswith("cp"):
        as_utf8 = data.decode(errors="replace").split("\n")
        broken = [line for line, text in enumerate(as_utf8, 1) if "\ufffd" in text]
        if 0 < len(broken) < sum(not text.isascii() for text in as_utf8):
            cause = "this is not UTF-8, as other lines are. Save the whole file as UTF-8."
            raise InputError(path, broken[0], cause)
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
