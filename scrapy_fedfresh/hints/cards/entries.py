"""Divides a page into entries: the largest elements that lead to one page.

Working up from the links, each element takes the weightiest link below it as its *lead*. Siblings
that are built alike and lead to different pages are the entries of a list. An element whose
weightiest link is in such a list holds that list, and is no entry itself. A lighter list, such as
an article's tags, is only a part of the entry around it.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise, takewhile
from operator import attrgetter
from typing import NamedTuple

from lxml import etree

from scrapy_fedfresh.hints.cards.labels import classes_of, label
from scrapy_fedfresh.hints.cards.links import FOLLOWED, HEADINGS, IN_HEADING, Link

Element = etree._Element

_MAX_INNER_LINKS = 60  # An element with more is a section of the page.
_MAX_NESTING = 4  # Each level reads the same text again.
_MAX_RUN = 12

_WHOLE_ENTRIES = frozenset({"li", "article"})
_RUN_TAGS = HEADINGS | {"dt", "dd"}
_LANDMARKS = frozenset({"html", "body", "main", "nav", "aside"})
_LIST_TAGS = _LANDMARKS | {"ul", "ol", "dl", "table", "tbody", "pre"}
_LIST_CLASS = re.compile(
    r"(?:list|listing|grid|feed|archive|catalog(?:ue)?|gallery|collection|loop|entries|stories"
    r"|(?:product|item|result|post|card|article|job|event|book|offer|tile|listing|hit|ad)s|news)"
    r"(?:[-_]*(?:container|wrap|wrapper|inner|view))?$",
    re.IGNORECASE,
)
_ENTRY_CLASS = re.compile(
    r"(?:item|card|product|post|entry|result|tile|teaser|article|story|row|listing|preview|topic"
    r"|thread|event|job|hit)(?:[-_]*(?:block|box|container|wrap|wrapper|main))?$",
    re.IGNORECASE,
)


class Entry(NamedTuple):
    link: Link
    elements: list[Element]  # One, or a run of siblings with the text between them.
    main: Element  # The one of them that holds the link.
    label: str
    is_run: bool


@dataclass(slots=True, eq=False)
class _Node:
    """An element with links in it."""

    element: Element
    link: Link = field(init=False)  # The lead.
    own: Link | None = None
    children: list[_Node] = field(default_factory=list)
    via: _Node | None = None  # The child that holds the lead.
    weight: float = 0
    shape: str = ""  # The path down to the lead.
    size: int = 1
    holds_list: bool = False
    wanted: bool = False  # Whether the spider follows any link in it.
    lists: list[list[_Node]] = field(default_factory=list)


_weight = attrgetter("weight")


def find_entries(root: Element, links: dict[Element, Link]) -> list[Entry]:
    """The entries whose link the spider follows, those of real lists first."""
    if not links:
        return []
    nodes = {root: _Node(root)}
    for element, link in links.items():
        node = nodes.setdefault(element, _Node(element))
        node.own = link
        for ancestor in element.iterancestors():
            if known := nodes.get(ancestor):
                known.children.append(node)
                break
            node = nodes[ancestor] = _Node(ancestor, children=[node])
    _weigh(nodes[root])
    entries: list[Entry] = []
    lone: list[_Node] = []
    _collect(nodes[root], (), entries, lone)
    places = {_place(entry.main) for entry in entries}
    entries += [_lone_entry(node, places) for node in lone if node.link.followed]
    return [entry for entry in entries if entry.link.followed]


def _weigh(node: _Node) -> None:
    children = node.children
    node.wanted = bool(node.own and node.own.followed)
    for child in children:
        _weigh(child)
        node.wanted |= child.wanted
        node.size += child.size - (not node.own and child is children[0])
    if not children:
        assert node.own
        node.link, node.weight = node.own, node.own.weight
        return
    best = children[0]
    node.weight, node.holds_list = best.weight, best.holds_list
    if len(children) > 1:
        best = _compare_children(node)
    node.link, node.via = best.link, best
    node.shape = f"{best.element.tag} {best.shape}"
    node.holds_list |= node.size > _MAX_INNER_LINKS
    if node.own and not node.holds_list and (node.own.followed or not best.link.followed):
        node.link, node.via, node.shape = node.own, None, ""
        node.weight = max(node.weight, node.own.weight)


def _compare_children(node: _Node) -> _Node:
    """Find the lists among the children of ``node``, and return the child with its lead."""
    best = max(node.children, key=_weight)
    node.weight = best.weight
    node.lists = _lists(node.children, _likeness)
    if not node.lists and len(node.children) > 2:
        # Their classes may be random.
        followed = [child for child in node.children if child.link.followed]
        alike = _lists(followed, lambda child: (child.element.tag, child.shape, child.link.family))
        node.lists = [peers for peers in alike if len({peer.link.address for peer in peers}) > 2]
    node.holds_list = (
        best.holds_list
        or any(best in peers for peers in node.lists)
        # A list of titles outweighs a link to "more" beside it.
        or any(c.holds_list and c.weight >= FOLLOWED + IN_HEADING for c in node.children)
    )
    return best


def _lists(siblings: list[_Node], likeness: Callable[[_Node], Hashable]) -> list[list[_Node]]:
    """The groups of like siblings that lead to several pages, the weightiest first."""
    alike: dict[Hashable, list[_Node]] = defaultdict(list)
    for sibling in siblings:
        alike[likeness(sibling)].append(sibling)
    lists = [peers for peers in alike.values() if len(peers) > 1 and _is_list(peers)]
    return sorted(lists, key=lambda peers: -max(map(_weight, peers)))


def _likeness(node: _Node) -> tuple[str, ...]:
    """What the entries of one list have in common."""
    tag = str(node.element.tag)
    if tag in _WHOLE_ENTRIES:
        return (tag,)
    if tag == "a" or (tag != "tr" and node.shape.count(" ") < 2):
        name = label(node.element)
        bare = name == tag and tag in ("a", "td", "span") and not (node.own and len(node.element))
        return name, node.shape, node.link.family if bare else ""
    return tag, node.shape, label(node.via.element) if node.via else ""


def _is_list(peers: list[_Node]) -> bool:
    if all(peer.link.address == peers[0].link.address for peer in peers):
        return False
    if peers[0].element.tag != "td":
        return True
    # The cells of a row are fields of one entry, unless all are alike as in a grid.
    first = peers[0].element
    before, after = first.itersiblings("*", preceding=True), first.itersiblings("*")
    row = [first, *islice(chain(before, after), len(peers) + _MAX_RUN)]
    cells = [cell for cell in row if len(cell) or (cell.text or "").strip()]
    return len(cells) == len(peers)


def _collect(node: _Node, owners: tuple[str, ...], entries: list[Entry], lone: list[_Node]) -> None:
    """Gather the entries in ``node``, which lies inside the entries of ``owners``."""
    if not node.holds_list and node.link.address not in owners:
        lone.append(node)
        owners += (node.link.address,)
    placed: dict[Element, str] = {}
    for peers in node.lists:
        for entry in _list_entries(node, peers, placed):
            if entry.link.address not in owners:
                entries.append(entry)
                placed.update(dict.fromkeys(entry.elements, entry.link.address))
    for child in node.children:
        if child.wanted and len(owners) < _MAX_NESTING:
            owner = placed.get(child.element)
            _collect(child, (*owners, owner) if owner else owners, entries, lone)


def _list_entries(parent: _Node, peers: list[_Node], placed: dict[Element, str]) -> Iterator[Entry]:
    peers = _with_strays(parent, peers) if len(parent.lists) < _MAX_RUN else peers
    peers = [peer for peer in peers if peer.element not in placed]
    if not peers:
        return
    peers = peers[:1] + [b for a, b in pairwise(peers) if a.link.address != b.link.address]
    tag = str(peers[0].element.tag)
    names = [classes_of(peer.element).names for peer in peers]
    shared = next((name for name in names[0] if all(name in other for other in names)), None)
    runs = None
    if tag not in _WHOLE_ENTRIES and len(peers) > 1:
        runs = _runs([peer.element for peer in peers])
    for index, peer in enumerate(peers):
        if not peer.holds_list:
            elements = runs[index] if runs else [peer.element]
            name = f"{tag}.{shared}" if shared else tag
            yield Entry(peer.link, elements, peer.element, name, bool(runs))


def _with_strays(parent: _Node, peers: list[_Node]) -> list[_Node]:
    """Add the siblings that are built differently inside, such as an entry without a picture."""
    if len(peers) == len(parent.children):
        return peers
    model, members = max(peers, key=_weight), set(peers)
    addresses = {peer.link.address for peer in peers}
    names = set(classes_of(model.element).names)

    def belongs(child: _Node) -> bool:
        if child.element.tag != model.element.tag or child.link.address in addresses:
            return False
        if names:
            return not names.isdisjoint(classes_of(child.element).names)
        return (child.link.followed, child.link.family) == (model.link.followed, model.link.family)

    return [child for child in parent.children if child in members or belongs(child)]


def _runs(mains: list[Element]) -> list[list[Element]] | None:
    """The siblings that go with each of ``mains``, if the entries have no element of their own."""
    stops = set(mains)

    def gap(main: Element, *, preceding: bool = False) -> list[Element]:
        siblings = main.itersiblings("*", preceding=preceding)
        return list(islice(takewhile(lambda other: other not in stops, siblings), _MAX_RUN))

    gaps = [gap(main) for main in mains]
    inner, last = gaps[:-1], gaps[-1]
    filled = sum(bool(g or (main.tail or "").strip()) for main, g in zip(mains, gaps, strict=True))
    if mains[0].tag not in _RUN_TAGS and (filled < 0.7 * len(inner) or filled < 2 > len(inner)):
        return None
    # What stands before the first entry as it does before the others, and not after the last,
    # opens an entry.
    before = gap(mains[0], preceding=True)
    typical = [label(element) for element in sorted(inner, key=len)[len(inner) // 2]]
    closing = _common_length(typical, [label(element) for element in last])
    opening = _common_length(typical[closing:][::-1], [label(element) for element in before])
    openers = set(typical[len(typical) - opening :])
    seen = {label(element) for between in inner for element in between}
    gaps[-1] = list(takewhile(lambda element: label(element) in seen, last))
    gaps[-1] = gaps[-1][: max(map(len, inner)) - opening]
    runs, head = [], before[:opening][::-1]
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


def _place(element: Element) -> tuple[str, str]:
    parent = element.getparent()
    return "" if parent is None else label(parent), label(element)


def _lone_entry(top: _Node, places: set[tuple[str, str]]) -> Entry:
    """With no peers to show where an entry ends, go by what its elements are called."""
    node, path = top, [top.element]
    while node.via:
        node = node.via
        path.append(node.element)
    path.reverse()
    main = next((el for el in path[::-1] if "." in label(el) and _place(el) in places), None)
    if main is None:
        main = _likely_entry(path)
    run = _lone_run(main)
    return Entry(top.link, run or [main], main, label(main), bool(run))


def _likely_entry(path: list[Element]) -> Element:
    """The child of the nearest list on ``path``, which leads up from a link.

    Failing a list, it is the widest element named like an entry, or the last that adds anything.
    """
    best, named, grew = path[0], False, True
    for inner, element in zip([path[0], *path], path, strict=False):
        parent = element.getparent()
        if element.tag in _LANDMARKS or parent is None:
            break
        is_entry = _is_entry(element)
        if element is not inner and not is_entry and _heads_page(element, inner):
            break
        grew = grew or len(element) > 1
        if _is_container(parent, element):
            return element if is_entry or not named or not grew else best
        if (is_entry and (grew or not named)) or (grew and not named):
            best, named, grew = element, is_entry, False
    return best


def _is_entry(element: Element) -> bool:
    names = classes_of(element).names
    return element.tag in _WHOLE_ENTRIES or any(map(_ENTRY_CLASS.search, names[:2]))


def _heads_page(element: Element, inner: Element) -> bool:
    """Whether ``element`` has a page's title or menu outside of ``inner``."""
    return any(
        child.tag in ("h1", "nav") and child is not inner for child in islice(element, _MAX_RUN)
    )


def _is_container(parent: Element, child: Element) -> bool:
    if parent.tag in ("ul", "dl") and (outer := parent.getparent()) is not None:
        # One entry may lay out its fields as a list.
        return len(parent) == 1 or outer.tag != "li"
    if parent.tag in _LIST_TAGS:
        return True
    if parent.tag in _WHOLE_ENTRIES or parent.tag in ("td", "tr"):
        return False
    names = classes_of(parent).names
    if "row" in names:
        return len(parent) == 1 and child.tag != "a"
    return any(map(_LIST_CLASS.search, names)) and (
        len(parent) == 1 or _is_entry(child) or not _is_entry(parent)
    )


def _lone_run(main: Element) -> list[Element] | None:
    parent = main.getparent()
    if parent is None or not _is_container(parent, main):
        return None
    if main.tag == "dd":
        return [*islice(main.itersiblings("dt", preceding=True), 1), main]
    if main.tag not in _RUN_TAGS and main.tag not in ("a", "tr"):
        return None

    def continues(element: Element) -> bool:
        if element.tag in _LANDMARKS or element.tag in ("hr", "footer"):
            return False
        if element.tag == "tr":
            return element.find("th") is None
        return element.tag != main.tag and not (
            element.tag == "div" and element.find("a") is not None
        )

    after = list(islice(takewhile(continues, main.itersiblings("*")), _MAX_RUN))
    return [main, *after] if after or (main.tail or "").strip() else None
