"""Cuts long Markdown at places that its words choose, so that an edit moves no cut far from it.

Each block has a rank, which is a hash of its opening words. A text that is too long is cut before
its block of lowest rank, and so are its halves. A block that is itself too long is cut in the
same way, at its lines, sentences or words.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

from xxhash import xxh32_hexdigest, xxh32_intdigest

# With fewer words, more blocks open alike. With more, more edits touch an opening.
_OPENING_WORDS = 5
_OPENING_CHARS = 40  # for scripts without spaces
_FENCE = re.compile(r"\s*(?:(?:-|\d+\.) +)*(`{3,})[^`]*$")
_TABLE_HEAD = re.compile(r"\|.*\n\|[-| ]+\|\n")
#: Where a block may be cut, with the best first: list items and rows, sentences, lines and words.
_SEAMS = (r"(?<=\n)(?=[-|] |\d+\. )", r"(?<=[.!?]\s)|(?<=[。\uff01\uff1f])", r"(?<=\n)", r"(?<= )")


def split(text: str, max_chars: int) -> list[str]:
    parts = []
    for run in _runs(list(_blocks(text)), max_chars):
        parts += _split_block(run, max_chars) if len(run) > max_chars else [run]
    return [part.strip("\n").rstrip() for part in parts if part.strip()]


def opening(text: str) -> str:
    """Return a digest of the first words. Those that each part of a block repeats do not count."""
    start = text[len(_frame(text)[0]) :].split(maxsplit=_OPENING_WORDS)[:_OPENING_WORDS]
    return xxh32_hexdigest(" ".join(start)[:_OPENING_CHARS].encode())


def _blocks(text: str) -> Iterator[str]:
    """Part the text at blank lines outside code."""
    lines: list[str] = []
    fence = None
    for line in text.split("\n"):
        if fence:
            fence = None if line.strip() == fence else fence
        elif match := _FENCE.match(line):
            fence = match[1]
        if fence or line.strip():
            lines.append(line)
        elif lines:
            yield "\n".join(lines) + "\n\n"
            lines = []
    if lines:
        yield "\n".join(lines) + "\n\n"


def _runs(units: list[str], max_chars: int) -> Iterator[str]:
    """Join the units into runs that fit, but for any unit that does not fit alone."""
    offsets = [0, *accumulate(map(len, units))]
    seen: Counter[str] = Counter()
    ranks = []
    for before, unit in zip(["", *units], units, strict=False):
        seen[digest := opening(unit)] += 1
        # An introduction stays with its code or list.
        is_introduced = before.rstrip().endswith(":")
        ranks.append((is_introduced, xxh32_intdigest(digest.encode(), seen[digest])))
    spans = [(0, len(units))]
    while spans:
        start, end = spans.pop()
        if end - start <= 1 or offsets[end] - offsets[start] <= max_chars:
            yield "".join(units[start:end])
        else:
            cut = min(range(start + 1, end), key=ranks.__getitem__)
            spans += [(cut, end), (start, cut)]


def _split_block(block: str, max_chars: int) -> list[str]:
    head, foot = _frame(block)
    if len(head + foot) > max_chars // 2:
        head = foot = ""
    inside = block.rstrip().removeprefix(head).removesuffix(foot)
    parts = _split_at(_SEAMS[2:] if head else _SEAMS, inside, max_chars - len(head + foot))
    return [head + part.rstrip("\n") + foot for part in parts if part.strip()]


def _split_at(seams: tuple[str, ...], text: str, max_chars: int) -> list[str]:
    if len(text) <= max_chars:
        return [text]
    if not seams:
        return [text[start : start + max_chars] for start in range(0, len(text), max_chars)]
    runs = _runs(re.split(seams[0], text), max_chars)
    return [part for run in runs for part in _split_at(seams[1:], run, max_chars)]


def _frame(block: str) -> tuple[str, str]:
    """Return what each part needs before and after it to remain code, or a table."""
    first_line = block.partition("\n")[0]
    if fence := _FENCE.match(first_line):
        return f"{first_line}\n", f"\n{' ' * fence.start(1)}{fence[1]}"
    table = _TABLE_HEAD.match(block)
    return table[0] if table else "", ""
