"""Reads a page of search results: which links are results, and which leads to more of them.

The site's answer to a nonsense word shows its frame: the menus and sidebars that stand around any
results. Of the other links, those that sit at the same place in the markup form a list, and the
list that looks most like titles is taken.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote_plus, urldefrag, urlsplit

from lxml.html import HtmlElement
from scrapy.http import TextResponse
from w3lib.url import safe_url_string, url_query_cleaner

from scrapy_fedfresh.spiders.forms.words import texts

NONSENSE = "zqxjvkwzqy"

_FRAME_ROLES = {"navigation", "complementary", "banner", "contentinfo"}
_FRAME_NAMES = {"sidebar", "navbar", "breadcrumb", "breadcrumbs", "pagination", "pager"}
_SIDE_RELATIONS = {"tag", "author", "next", "prev"}
_HEADINGS = {"h1", "h2", "h3", "h4", "h5", "dt"}
_PAGE_PATH = re.compile(r"/(?:(?:p|pag[a-z]*|seite)[/-]?)?(\d{1,9})/?$")
_PAGE_PARAMETER = re.compile(r"^(?:p|pg|from|skip)$|pag|seite|offset|start", re.IGNORECASE)
_HIGHLIGHT = re.compile(r"h$|hl$|hi|q$|s$|s\[|query|search|term|keyword")
_NEXT = re.compile(r"(?<![a-z])next", re.IGNORECASE)
_ARROW = re.compile("[>\u203a\u00bb\u2192]$")
#: A link weighs its text's length within these limits, so that neither many short labels nor one
#: long sentence outweighs a list of titles.
_LIGHTEST, _HEAVIEST = 10, 50


@dataclass(frozen=True)
class _Link:
    element: HtmlElement
    url: str
    text: str
    #: The tags from the body down to the link.
    tags: tuple[str, ...]
    #: The same elements' first classes or ids, less their numbers.
    names: tuple[str, ...]

    @property
    def place(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return self.tags, self.names


class Frame:
    """What a page shows when it has no results."""

    def __init__(self, response: TextResponse | None = None, *, is_sure: bool = True) -> None:
        """A frame is not sure if it is taken from a page that may show some results too."""
        self.is_sure = is_sure
        links = list(_links(response)) if response else []
        self._links = [(link.tags, _folded(link.url)) for link in links]
        self.sizes = Counter(link.place for link in links)
        self.texts = set(texts(response.selector.root) if response else [])

    def links_for(self, word: str) -> set[tuple[tuple[str, ...], str]]:
        """Some links repeat the query, as a wiki's offer to create the page does."""
        return {(tags, url.replace(NONSENSE, word)) for tags, url in self._links}


class ResultsPage:
    def __init__(
        self,
        response: TextResponse,
        frame: Frame,
        word: str,
        fields: Collection[str],
        is_on_site: Callable[[str], bool],
    ) -> None:
        """A link to this page's path that sets one of the `fields` is another search."""
        self._url, self._frame, self._word, self._fields = response.url, frame, word, fields
        self._frame_links = frame.links_for(word)
        self._links = [link for link in _links(response) if is_on_site(link.url)]

    def results(self) -> dict[str, list[str]]:
        """Return each result's URL, with the texts of its entry."""
        lists = self._lists()
        if not lists:
            return {}
        best = max(lists, key=self._weight)
        # Entries may differ in class, as in stripes, and results may come under several headings.
        kin = [
            links
            for links in lists
            if links[0].tags == best[0].tags and links[0].place not in self._frame.sizes
        ]
        chosen = {link for links in [best, *kin] for link in links}
        entries = _entries([link for link in self._links if link in chosen])
        return {
            self._without_word(link.url): entry
            for link, entry in entries.items()
            if not (self._frame.is_sure and self._is_in_frame(link)) or self._mentions_word(entry)
        }

    def next_page(self, number: int) -> str | None:
        """Return the URL that follows this page, which is the `number`th of its query."""
        ranked = [
            (not self._is_search(link.url), rank, link.url)
            for link in self._links
            if not self._is_in_frame(link) and (rank := self._rank_as_next(link, number))
        ]
        return min(ranked)[-1] if ranked else None

    def _lists(self) -> list[list[_Link]]:
        places = defaultdict(list)
        for link in self._links:
            is_page_number = (
                link.text.isdecimal() and _position(link.url) and self._is_here(link.url)
            )
            if not (is_page_number or self._is_search(link.url) or _is_aside(link.element)):
                places[link.place].append(link)
        return [links for links in places.values() if not self._is_frame_list(links)]

    def _is_frame_list(self, links: list[_Link]) -> bool:
        others = [link for link in links if not self._is_in_frame(link)]
        # A box of random or latest pages has other links each time, but as many.
        has_same_size = self._frame.is_sure and len(links) == self._frame.sizes[links[0].place]
        return not others or (
            has_same_size and not all(map(self._mentions_word, _entries(links).values()))
        )

    def _weight(self, links: list[_Link]) -> int:
        weights = {
            link.url: min(max(len(link.text), _LIGHTEST), _HEAVIEST)
            * (2 if self._mentions_word([link.text]) else 1)
            for link in links
            if not self._is_in_frame(link)
        }
        is_heading = _HEADINGS & {*links[0].tags, *(each.tag for each in links[0].element.iter())}
        return sum(weights.values()) * (4 if is_heading else 1)

    def _rank_as_next(self, link: _Link, number: int) -> tuple[int, int] | None:
        """Rank the signs of a link to the next page, the surest first."""
        element, is_search = link.element, self._is_search(link.url)
        if "next" in element.get("rel", "").lower().split():
            return 0, 0
        if not self._is_here(link.url) or self._changes_query(link.url):
            return None
        position = _position(link.url)
        if link.text == str(number + 1) and (is_search or position):
            return 1, 0 if position else 1
        if is_search and position > _position(self._url):
            # Pages may count from 0 or from 1, so this may be the second page or the first again.
            return (4, 0) if position == 1 else (3, position)
        classes = f"{element.get('class')} {element.getparent().get('class')}"
        is_labelled = _NEXT.search(classes) or _NEXT.match(link.text) or _ARROW.search(link.text)
        return (2, 0) if is_labelled else None

    def _is_here(self, url: str) -> bool:
        return _stem(url) == _stem(self._url)

    def _changes_query(self, url: str) -> bool:
        before, after = (dict(parse_qsl(urlsplit(each).query)) for each in (self._url, url))
        return any(
            after.get(name, value) != value
            for name, value in before.items()
            if name in self._fields
        )

    def _is_search(self, url: str) -> bool:
        if not self._is_here(url):
            return False
        names = {name for name, _ in parse_qsl(urlsplit(url).query, keep_blank_values=True)}
        has_word_in_path = self._word and self._word in _folded(_stem(url)).split("/")
        return bool(has_word_in_path or names.intersection(self._fields))

    def _is_in_frame(self, link: _Link) -> bool:
        return (link.tags, _folded(link.url)) in self._frame_links

    def _mentions_word(self, entry: list[str]) -> bool:
        return bool(self._word) and self._word in " ".join(entry).lower()

    def _without_word(self, url: str) -> str:
        """Drop parameters that only pass the query on, as for highlighting."""
        pairs = parse_qsl(urlsplit(url).query, keep_blank_values=True)
        echoes = [
            name
            for name, value in pairs
            if value.lower() == self._word and (name in self._fields or _HIGHLIGHT.match(name))
        ]
        return url_query_cleaner(url, echoes, remove=True, unique=False) if echoes else url


def links_with_text(response: TextResponse) -> Iterator[tuple[str, str]]:
    return ((link.url, link.text) for link in _links(response))


def _links(response: TextResponse) -> Iterator[_Link]:
    for element in response.selector.root.xpath("//a[@href] | //link[@href][@rel='next']"):
        href = element.get("href").strip()
        with suppress(ValueError):  # A malformed URL.
            url = safe_url_string(urldefrag(response.urljoin(href)).url, response.encoding)
            if url.startswith(("http://", "https://")) and not href.startswith("#"):
                path = [element, *element.iterancestors()][-3::-1]
                tags, names = tuple(each.tag for each in path), tuple(map(_name, path))
                yield _Link(element, url, " ".join(texts(element)), tags, names)


def _name(element: HtmlElement) -> str:
    name = next(iter(element.get("class", "").split()), element.get("id", ""))
    return "" if re.search(r"\d", name) else str(name)


def _is_aside(link: HtmlElement) -> bool:
    """Say whether the markup itself sets the link apart from the page's main content."""
    if link.tag != "a" or _SIDE_RELATIONS.intersection(link.get("rel", "").split()):
        return True
    for element in [*link.iterancestors()][:-2]:
        if element.tag == "main" or element.get("role") == "main":
            return False
        names = {element.get("id"), *element.get("class", "").split()}
        if element.tag in {"nav", "aside", "footer"} or element.get("role") in _FRAME_ROLES:
            return True
        if names & _FRAME_NAMES:
            return True
    return False


def _entries(links: list[_Link]) -> dict[_Link, list[str]]:
    """Give each link the texts of the largest element that leads to none of the others' pages."""
    owners: dict[HtmlElement, str | None] = {}
    for link in links:
        for element in link.element.iterancestors():
            owners[element] = link.url if owners.get(element, link.url) == link.url else None
    entries = {}
    for link in {link.url: link for link in links}.values():
        own = [each for each in link.element.iterancestors() if owners[each]]
        # A lone link would have the whole page, which repeats the query.
        entry = [link.element, *own][-1 if len(links) > 1 else 0]
        entries[link] = texts(entry)
    return entries


def _position(url: str) -> int:
    """Return the page number or offset in a URL, or else 0."""
    parts = urlsplit(url)
    numbers = [value for name, value in parse_qsl(parts.query) if _is_paging(name, value)]
    return int(next(iter(numbers + _PAGE_PATH.findall(parts.path)), 0))


def _is_paging(name: str, value: str) -> bool:
    is_page_size = re.search("per|size", name, re.IGNORECASE)
    return bool(
        _PAGE_PARAMETER.search(name) and re.fullmatch(r"\d{1,9}", value) and not is_page_size
    )


def _stem(url: str) -> str:
    return _PAGE_PATH.sub("", urlsplit(url).path).rstrip("/")


def _folded(url: str) -> str:
    return unquote_plus(url).lower()
