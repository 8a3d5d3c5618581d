"""Change histories: reading them, and cutting them to the window of a replay."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np

from scrapy_fedfresh.dates import DAY_S, TIME_FIX, format_time, parse_time
from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.model.columns import Floats, Rows
from scrapy_fedfresh.tables import (
    SEPARATORS,
    InputError,
    column_name,
    read_lines,
    split_line,
    split_rows,
)

EVENTS = ("create", "change", "delete")
# A replay takes time in step with its window, so one mistyped year would keep it going for days.
MOST_YEARS = 30
_COLUMNS = ("url", "time", "event")
_MOST_TITLE_LINES = 100
# Spreadsheets count days from 1900. These are 1970 and 2100.
_FIRST_SERIAL, _LAST_SERIAL = 25_569, 73_051
_EARLIEST_DATE_S = 1e8  # Smaller times count from the start of the trace.
_SUFFIX = re.compile(r"(?:\.(?:csv|tsv|txt))?(?:\.gz)?$", re.IGNORECASE)
_TABLE_NAME = re.compile(r"[^.].*\.[ct]sv(?:\.gz)?", re.IGNORECASE)


@dataclass
class Life:
    """A page from its creation to its deletion. A URL that comes back is another page."""

    url: str
    born_at: float
    died_at: float = math.inf
    changes_at: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Trace:
    """One site within a window. Pages are in order of birth, and changes in order of time."""

    start: float
    end: float
    urls: list[str]
    born_at: Floats
    died_at: Floats
    change_at: Floats
    change_page: Rows
    #: The date that each page states when it becomes known.
    dated_at: Floats

    @property
    def live_s(self) -> float:
        """The time for which pages existed, summed over the pages."""
        return float((self.died_at - self.born_at).sum())

    @property
    def mean_pages(self) -> float:
        return self.live_s / (self.end - self.start)

    def pages_at(self, at: Floats) -> Rows:
        """Count the pages that exist at each time."""
        return self.born_at.searchsorted(at, "right") - np.sort(self.died_at).searchsorted(at)


def cut(lives: Iterable[Life], start: float, end: float) -> Trace:
    """Keep what lies in the window. Nothing earlier shows but in the pages' dates."""
    lives = list(lives)
    kept = [life for life in lives if max(life.born_at, start) < min(life.died_at, end)]
    kept.sort(key=lambda life: (max(life.born_at, start), life.url))
    born_at = np.array([max(life.born_at, start) for life in kept], float)
    died_at = np.array([min(life.died_at, end) for life in kept], float)
    at = np.array([at for life in kept for at in life.changes_at], float)
    page = np.repeat(np.arange(len(kept)), np.array([len(life.changes_at) for life in kept], int))
    inside = np.flatnonzero((at >= start) & (at < died_at[page]))
    order = inside[np.argsort(at[inside], kind="stable")]
    dated_at = np.maximum([life.born_at for life in kept], _recorded_from(lives, start))
    np.maximum.at(dated_at, page[at < start], at[at < start])
    urls = [life.url for life in kept]
    return Trace(start, end, urls, born_at, died_at, at[order], page[order], dated_at)


def _recorded_from(lives: Sequence[Life], start: float) -> float:
    """Return the day of the first change or deletion, or ``start`` if that is earlier.

    Creations before it only say that a page exists, and their times must not show.
    """
    first = min((at for life in lives for at in (*life.changes_at, life.died_at)), default=start)
    return first // DAY_S * DAY_S if first < start else start


def span(lives: Sequence[Life]) -> tuple[float, float]:
    """Return the times from the last creation before the first change to the last event.

    Earlier creations, perhaps by years, only say which pages there are to begin with.
    """
    births = [life.born_at for life in lives]
    events = [at for life in lives for at in (*life.changes_at, life.died_at) if at < math.inf]
    first = min(events, default=-math.inf)
    return max((at for at in births if at < first), default=min(births)), max(births + events)


def find_traces(paths: Iterable[Path]) -> dict[str, Path]:
    """Return each site's file, in order of name. A directory stands for the tables in it."""
    sites: dict[str, Path] = {}
    for path in paths:
        for file in _tables_in(path) if path.is_dir() else [path]:
            name = _SUFFIX.sub("", file.name)
            if sites.setdefault(name, file).resolve() != file.resolve():
                raise FedfreshError(
                    f"{sites[name]} and {file} would both be the site {name!r}. Rename one."
                )
    return dict(sorted(sites.items()))


def load_traces(
    files: dict[str, Path], start: float | None = None, end: float | None = None
) -> dict[str, Trace]:
    """Read the sites and cut them to one window, which is by default their span."""
    sites = {name: read_lives(path) for name, path in files.items()}
    first, last = span([life for lives in sites.values() for life in lives])
    start, end = first if start is None else start, last if end is None else end
    window = f"from {format_time(start)} to {format_time(end)}"
    if start >= end:
        raise FedfreshError(f"There is no time {window}. Give a --start that is before --end.")
    if end - start > MOST_YEARS * 365.25 * DAY_S:
        raise FedfreshError(
            f"The time {window} is longer than the limit of {MOST_YEARS} years. "
            "Correct the row that has a wrong time, or choose a part with --start and --end."
        )
    traces = {name: cut(lives, start, end) for name, lives in sites.items()}
    for name, trace in traces.items():
        if not trace.urls:
            raise InputError(files[name], None, f"no page exists {window}.")
    return traces


def read_lives(path: Path) -> list[Life]:
    """Read a table of ``url``, ``time`` and ``event``, in any order. Repeated rows count once."""
    parse = cache(parse_time)  # pages tend to change together
    pages: defaultdict[str, list[tuple[float, str, int]]] = defaultdict(list)
    for line, (url, time, event) in _rows(path):
        if event.lower() not in EVENTS:
            raise InputError(path, line, f"the event {event!r} is not create, change or delete.")
        if "\n" in url:
            raise InputError(path, line, "the url holds a line break. Check this row's quotes.")
        if "\ufffd" in url:
            raise InputError(path, line, "the text is not UTF-8. Save the file as UTF-8.")
        try:
            pages[url].append((parse(time), event.lower(), line))
        except ValueError as error:
            raise InputError(path, line, str(error)) from None
    if not pages:
        raise InputError(path, None, "there are no events below the header.")
    small = [(line, at) for rows in pages.values() for at, _, line in rows if at < _EARLIEST_DATE_S]
    if small and all(_FIRST_SERIAL <= at <= _LAST_SERIAL for _, at in small):
        line, at = min(small)
        cause = f"{at:.10g} looks like a spreadsheet's serial date, which counts days. {TIME_FIX}"
        raise InputError(path, line, cause)
    return [life for url, events in pages.items() for life in _lives(path, url, events)]


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the url, time and event of each row that is no comment."""
    try:
        lines = read_lines(path.read_bytes(), path)
    except OSError as error:
        raise InputError(path, None, f"cannot be read ({error.strerror}).") from None
    header_line, separator, names = _header(path, lines)
    places = [names.index(column) for column in _COLUMNS]
    for line, cells in split_rows(path, lines, separator, header_line, names):
        wanted = [cells[place] for place in places]
        if all(wanted):
            yield line, wanted
        elif not cells[0].startswith(("#", "```")) or any(cells[1:]):
            raise InputError(path, line, f"the {_COLUMNS[wanted.index('')]} is missing.")


def _header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """Return the line number, separator and names of the first row that has all the columns."""
    nearest_line, missing = 1, list(_COLUMNS)
    filled = ((line, text) for line, text in enumerate(lines, 1) if text.strip())
    for line, text in islice(filled, _MOST_TITLE_LINES):
        for separator in SEPARATORS:
            names = list(map(column_name, split_line(text, separator)))
            if absent := [column for column in _COLUMNS if column not in names]:
                if len(absent) < len(missing):
                    nearest_line, missing = line, absent
            # A title such as "url time event log" is no header.
            elif separator != " " or sum(map(bool, split_line(text, " "))) == len(_COLUMNS):
                if twice := [column for column in _COLUMNS if names.count(column) > 1]:
                    raise InputError(path, line, f"two columns are called {twice[0]!r}.")
                return line, separator, names
    cause = f"there is no column called {missing[0]!r}. The header needs {', '.join(_COLUMNS)}."
    raise InputError(path, nearest_line, cause if lines else "the file is empty.")


def _lives(path: Path, url: str, events: list[tuple[float, str, int]]) -> list[Life]:
    moments: defaultdict[float, dict[str, int]] = defaultdict(dict)
    for at, event, line in sorted(events):
        moments[at].setdefault(event, line)
    lives: list[Life] = []
    alive = False
    for at, lines in moments.items():
        # Rows may be unsorted, so events at one time happen in the order that makes sense.
        order = ("change", "delete", "create") if alive else EVENTS
        for event in filter(lines.__contains__, order):
            if alive == (event == "create"):
                cause = f"{url} has a {event} at {format_time(at)}, but {_state(lives)}."
                raise InputError(path, lines[event], cause)
            if event == "create":
                lives.append(Life(url, at))
            elif event == "change":
                lives[-1].changes_at.append(at)
            else:
                lives[-1].died_at = at
            alive = event != "delete"
    return lives


def _state(lives: list[Life]) -> str:
    if not lives:
        return "no create before that"
    if lives[-1].died_at < math.inf:
        return f"was deleted at {format_time(lives[-1].died_at)}"
    return f"has existed since {format_time(lives[-1].born_at)}"


def _tables_in(directory: Path) -> list[Path]:
    tables = sorted(path for path in directory.glob("*") if _TABLE_NAME.fullmatch(path.name))
    if not tables:
        raise InputError(directory, None, "there is no .csv, .tsv or .csv.gz file in it.")
    return tables
