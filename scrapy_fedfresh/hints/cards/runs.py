"""Entries with no element of their own: a heading and its paragraphs, or two table rows."""

from itertools import islice, takewhile

from lxml import etree

from scrapy_fedfresh.hints.cards.labels import label
from scrapy_fedfresh.hints.cards.links import HEADINGS

Element = etree._Element

MAX_RUN = 12
RUN_TAGS = HEADINGS | {"dt", "dd"}


def split_runs(mains: list[Element]) -> list[list[Element]] | None:
    """The siblings that go with each of ``mains``, if the entries have no element of their own."""
    stops = set(mains)

    def gap(main: Element, *, preceding: bool = False) -> list[Element]:
        siblings = main.itersiblings("*", preceding=preceding)
        return list(islice(takewhile(lambda other: other not in stops, siblings), MAX_RUN))

    gaps = [gap(main) for main in mains]
    inner, last = gaps[:-1], gaps[-1]
    filled = sum(bool(g or (main.tail or "").strip()) for main, g in zip(mains, gaps, strict=True))
    if mains[0].tag not in RUN_TAGS and (filled < 0.7 * len(inner) or filled < 2 > len(inner)):
        return None
    # What stands before the first entry as it does before the others, and not after the last,
    # opens an entry.
    before = gap(mains[0], preceding=True)
    typical = [label(element) for element in sorted(inner, key=len)[len(inner) // 2]]
    closing = _common_length(typical, [label(element) for element in last])
    opening = _common_length(typical[closing:][::-1], [label(element) for element in before])
    if typical[-1:] == ["br"] and (inner[0][-1:] and (inner[0][-1].tail or "").strip()):
        opening = 1  # Each line has text before its link.
    openers = set(typical[len(typical) - opening :])
    seen = {label(element) for between in inner for element in between}
    gaps[-1] = list(takewhile(lambda element: label(element) in seen, last))
    gaps[-1] = gaps[-1][: max(map(len, inner)) - opening]
    runs, head = [], [element for element in before[:opening][::-1] if label(element) in openers]
    for main, after in zip(mains, gaps, strict=True):
        end = len(after)
        while main is not mains[-1] and end > max(len(after) - opening, 0):
            if label(after[end - 1]) not in openers:
                break
            end -= 1
        runs.append([*head, main, *after[:end]])
        head = after[end:]
    return runs


def _common_length(one: list[str], other: list[str]) -> int:
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))
