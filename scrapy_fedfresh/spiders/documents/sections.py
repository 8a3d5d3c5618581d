"""Makes sections of passages, with ids that edits elsewhere leave alone.

An id is made from the heading. Where headings repeat, the headings above tell them apart, or else
their opening words. A position is the last resort, since an insertion shifts all that follow.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from scrapy_fedfresh.spiders.documents.cuts import opening, split
from scrapy_fedfresh.spiders.documents.document import Passage, Section

#: The id of what comes before any heading but the title.
TOP = "top"
# With the URL, an id has to fit in a database's index.
_MAX_SLUG_CHARS = 60
# The "4.2" of "4.2 Loops" moves when a section is put before it.
_NUMBER = re.compile(r"^\d{1,2}(?:\.\d+)*\.?\s+(?=[^\W\d])")


def sections(title: str, passages: Iterable[Passage], max_chars: int) -> list[Section]:
    found = list(_with_paths(title, passages))
    ids = _distinct(
        [[path[-1], "/".join(path), f"{'/'.join(path)}~{opening(x.text)}"] for path, _, x in found]
    )
    result = []
    for name, (_, lines, passage) in zip(ids, found, strict=True):
        first, *others = split(passage.text, max(max_chars - len(lines), max_chars // 2))
        names = _distinct([[f"{name}+{opening(part)}"] for part in others])
        result.append(Section(name, passage.heading, lines + first))
        result += [Section(x, passage.heading, part) for x, part in zip(names, others, strict=True)]
    return result


def _with_paths(
    title: str, passages: Iterable[Passage]
) -> Iterator[tuple[list[str], str, Passage]]:
    """Give each passage that has text, with the slugs down to it, and its lines of headings.

    A heading without text of its own goes with the next passage.
    """
    above: dict[int, str] = {}
    lines, is_first = "", True
    for level, heading, text in passages:
        is_top = level == 0 or (is_first and heading == title)
        if level:
            lines += f"{'#' * level} {heading}\n\n"
        if not is_top:
            above = {x: slug for x, slug in above.items() if x < level} | {level: _slug(heading)}
        if text.strip():
            yield list(above.values()) or [TOP], lines, Passage(level, heading or title, text)
            lines, is_first = "", False


def _slug(heading: str) -> str:
    words = re.findall(r"\w+", _NUMBER.sub("", heading).casefold())
    slug = "-".join(words)[:_MAX_SLUG_CHARS]
    return slug if slug not in ("", TOP) else f"{slug}~{opening(heading)}"


def _distinct(choices: list[list[str]]) -> list[str]:
    """Give each the first of its choices that no other has, or else its last with a number."""
    counts = Counter(name for names in choices for name in set(names))
    seen: Counter[str] = Counter()
    result = []
    for names in choices:
        name = next((name for name in names if counts[name] == 1), names[-1])
        seen[name] += 1
        result.append(name if seen[name] == 1 else f"{name}~{seen[name]}")
    return result
