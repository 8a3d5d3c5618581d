"""Output for terminals and for programs. Text from a site can never act on either.

The credentials in URLs are masked.
"""

import json
import re
import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.masking import masked, masked_within

# Control characters, and those that break lines or turn the direction of the text around.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_UNITS = (("d", 86_400), ("h", 3_600), ("m", 60))

PAST_TENSE = {"add": "added", "change": "changed", "remove": "removed"}


def plain(text: object) -> str:
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], masked(str(text)))


def warn(message: str) -> None:
    print(plain(message), file=sys.stderr)


def print_json(value: object) -> None:
    print_items_json(masked_within(value))


def print_items_json(value: object) -> None:
    """Mask nothing, since a program may take items' keys and values from it."""
    print(json.dumps(value, indent=2, allow_nan=False))


def print_result(opts: Namespace, fields: object, *lines: str) -> None:
    """Print the fields under ``--json``, and otherwise the lines that are not empty."""
    if opts.json:
        print_json(fields)
    else:
        print(*map(masked, filter(None, lines)), sep="\n")


def print_table(rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Print rows of equal length, with their columns lined up."""
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(indent + "  ".join(map(str.ljust, row, widths)).rstrip())


def write_file(path: Path, data: bytes) -> None:
    try:
        path.write_bytes(data)
    except OSError as error:
        raise FedfreshError(f"Cannot write {path}: {error.strerror}.") from None


def iso(at: float | None) -> str | None:
    """Return a time for JSON. The time 0 stands for never."""
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds") if at else None


def brief(duration_s: float) -> str:
    for unit, unit_s in _UNITS:
        if duration_s >= unit_s:
            return f"{duration_s / unit_s:.1f}{unit}"
    return f"{duration_s:.1f}s"


def relative(at: float, now: float) -> str:
    return f"{brief(now - at)} ago" if at <= now else f"in {brief(at - now)}"


def when(time: str, now: float) -> str:
    """Add to a time from ``iso`` how long ago it was."""
    return f"{time} ({relative(datetime.fromisoformat(time).timestamp(), now)})"


def counted(number: int, noun: str) -> str:
    plural = "es" if noun.endswith("ch") else "s"
    return f"{number:,} {noun}{plural * (number != 1)}"
