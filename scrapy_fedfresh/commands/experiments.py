"""What ``replay`` and ``simulate`` share: whole-number options, progress, and tables."""

import sys
from collections.abc import Callable
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from scrapy_fedfresh.errors import FedfreshError


def at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise ValueError(f"{text!r} is not a whole number of {least} or more.")
        return int(text)

    return parse


def make_directory(option: str, directory: Path) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FedfreshError(f"{option} {directory} cannot be made ({error.strerror}).") from None


def progress_bar() -> Progress:
    """It is drawn on standard error, if that is a terminal."""
    hidden = not sys.stderr.isatty()
    return Progress(console=Console(stderr=True, quiet=hidden), transient=True, disable=hidden)


def print_wide(*parts: object) -> None:
    """Print more widely than any table needs, so that no figure is cut short."""
    Console(width=1_000, markup=False, emoji=False, highlight=False).print(*parts, sep="\n")
