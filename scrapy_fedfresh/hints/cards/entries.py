"""Divides a page into entries: the largest elements that lead to one page.

Working up from the links, each element takes the weightiest link below it as its *lead*. Siblings
that are built alike and lead to different pages are the entries of a list. An element whose
weightiest link is in such a list holds that list, and is no entry itself. A lighter list, such as
an article's tags, is only a part of the entry around it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise
from operator import attrgetter
from typing import NamedTuple

from lxml import etree

from scrapy_fedfresh.hints.cards.labels import classes_of, label
from scrapy_fedfresh.hints.cards.links import FOLLOWED, IN_HEADING, Link
from scrapy_fedfresh.hints.cards.lone import WHOLE_ENTRIES, is_only, likely_entry, lone_run
from scrapy_fedfresh.hints.cards.runs import MAX_RUN, split_runs

Element = etree._Element

_MAX_INNER_LINKS = 60  # An element with more is a section of the page.
_MAX_NESTING = 4  # Each level reads the same text again.
_MAX_ENTRY_DEPTH = 20
_MAX_LISTS = 12  # Strays are sought among all siblings for each list.
_FEW = 5  # Fewer like siblings may be the fields of one entry.
_HEAD_START = 1  # Of links that weigh nearly the same, the first leads.
_MAX_SPREAD = 6  # Between the weights of one list's entries.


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
    top = _tree(root, links)
    _weigh(top)
    listed: list[tuple[Entry, _Node | None]] = []
    lone: list[_Node] = []
    _collect(top, (), listed, lone)
    places = {_place(entry.main) for entry, group in listed if not group}
    entries = [
        (group and _known_entry(group, places)) or entry
        for entry, group in listed
        if entry.link.followed
    ]
    owners: dict[Element, str] = {}
    for node in lone:
        around = [
            owners[el]
            for el in (node.element, *islice(node.element.iterancestors(), _MAX_ENTRY_DEPTH))
            if el in owners
        ]
        if node.link.address not in around and len(around) < _MAX_NESTING:
            entries.append(_known_entry(node, places) or _lone_entry(node))
            owners.update(dict.fromkeys(entries[-1].elements, node.link.address))
    return entries


def _tree(root: Element, links: dict[Element, Link]) -> _Node:
    nodes = {root: _Node(root)}
    for element, link in links.items():
        node = nodes.setdefault(element, _Node(element))
        node.own = link
        for ancestor in element.iterancestors():
            if known := nodes.get(ancestor):
                known.children.append(node)
                break
            node = nodes[ancestor] = _Node(ancestor, children=[node])
    return nodes[root]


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
    enough = max(map(_weight, node.children)) - _HEAD_START
    best = next(child for child in node.children if child.weight >= enough)
    node.weight = best.weight
    node.lists = _lists(node.children, _likeness)
    if node.element.tag in WHOLE_ENTRIES:
        # As in "Title by Author".
        node.lists = [peers for peers in node.lists if peers[0].shape or len(peers) >= _FEW]
    elif not node.lists and len(node.children) > 2:
        # Their classes may be random.
        followed = [child for child in node.children if child.link.followed]
        alike = _lists(followed, lambda child: (child.element.tag, child.shape, child.link.family))
        node.lists = [peers for peers in alike if len({peer.link.address for peer in peers}) > 2]
    if len(node.lists) < _MAX_LISTS:
        node.lists = [_with_strays(node, peers) for peers in node.lists]
    node.holds_list = (
        best.holds_list
        or any(best in peers for peers in node.lists)
        # A list of titles outweighs a link to "more" beside it.
        or any(
            child.holds_list
            and child.weight >= FOLLOWED + IN_HEADING
            and child.link.address != best.link.address
            for child in node.children
        )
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
    if tag in WHOLE_ENTRIES:
        return (tag,)
    if tag == "a" or (tag != "tr" and node.shape.count(" ") < 2):
        name = label(node.element)
        bare = name == tag and tag in ("a", "td", "span") and not (node.own and len(node.element))
        return name, node.shape, node.link.family if bare else ""
    return tag, node.shape, label(node.via.element) if node.via else ""


def _own_weight(node: _Node) -> float:
    return node.weight - FOLLOWED * node.link.followed


def _is_list(peers: list[_Node]) -> bool:
    # A few like rows of one entry hold links of very different weights.
    least = max(map(_own_weight, peers)) - _MAX_SPREAD if len(peers) < _FEW else -math.inf
    if len({peer.link.address for peer in peers if _own_weight(peer) >= least}) < 2:
        return False
    if peers[0].element.tag != "td":
        return True
    # The cells of a row are fields of one entry, unless all are alike as in a grid.
    first = peers[0].element
    before, after = first.itersiblings("*", preceding=True), first.itersiblings("*")
    row = [first, *islice(chain(before, after), len(peers) + MAX_RUN)]
    cells = [cell for cell in row if len(cell) or (cell.text or "").strip()]
    return len(cells) == len(peers)


def _collect(
    node: _Node,
    owners: tuple[str, ...],
    listed: list[tuple[Entry, _Node | None]],
    lone: list[_Node],
    *,
    seen: bool = False,
) -> None:
    """Gather the entries in ``node``, which lies inside the listed entries of ``owners``.

    An entry comes with its node if it may be a group of one, as the last row of a grid may.
    """
    if not (seen or node.holds_list or node.link.address in owners) and node.link.followed:
        lone.append(node)
        seen = True
    placed: dict[Element, str] = {}
    for peers in node.lists:
        has_groups = 2 * sum(peer.holds_list for peer in peers) >= len(peers)
        for peer, entry in _list_entries(peers, placed):
            if entry.link.address not in owners:
                listed.append((entry, peer if has_groups else None))
                placed.update(dict.fromkeys(entry.elements, entry.link.address))
    for child in node.children:
        if child.wanted and len(owners) < _MAX_NESTING:
            owner = placed.get(child.element)
            inside = (*owners, owner) if owner else owners
            _collect(child, inside, listed, lone, seen=seen and child is node.via)


def _list_entries(peers: list[_Node], placed: dict[Element, str]) -> Iterator[tuple[_Node, Entry]]:
    peers = [peer for peer in peers if peer.element not in placed]
    if not peers:
        return
    peers = peers[:1] + [b for a, b in pairwise(peers) if a.link.address != b.link.address]
    tag = str(peers[0].element.tag)
    names = [classes_of(peer.element).names for peer in peers]
    shared = next((name for name in names[0] if all(name in other for other in names)), None)
    runs = None
    if tag not in WHOLE_ENTRIES and len(peers) > 1:
        runs = split_runs([peer.element for peer in peers])
    for index, peer in enumerate(peers):
        if not peer.holds_list:
            elements = runs[index] if runs else [peer.element]
            name = f"{tag}.{shared}" if shared else tag
            yield peer, Entry(peer.link, elements, peer.element, name, bool(runs))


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


def _place(element: Element) -> tuple[str, str]:
    parent = element.getparent()
    return "" if parent is None else label(parent), label(element)


def _path(top: _Node) -> list[Element]:
    """The elements from ``top`` down to its lead."""
    node, path = top, [top.element]
    while node.via:
        node = node.via
        path.append(node.element)
    return path


def _known_entry(top: _Node, places: set[tuple[str, str]]) -> Entry | None:
    """The entry in ``top`` that stands as those of a list elsewhere on the page do."""
    path = _path(top)
    start = max(
        (index for index, el in enumerate(path) if el.tag == "li" and is_only(el)), default=0
    )
    for element in path[start:]:
        place = _place(element)
        if place in places and ("." in "".join(place) or place == ("tr", "td")):
            return _entry_at(element, top.link)
    return None


def _lone_entry(top: _Node) -> Entry:
    """With no peers to show where an entry ends, go by what its elements are called."""
    return _entry_at(likely_entry(_path(top)[::-1]), top.link)


def _entry_at(main: Element, link: Link) -> Entry:
    run = lone_run(main)
    return Entry(link, run or [main], main, label(main), bool(run))
