"""Finds the element that holds a page's main text, and clears it of what the theme put there.

A page's own markup is believed first: it is exact and cheap, and themes agree on it. Where a page
has none, trafilatura tells which text matters. Its output serves only to find the element, since
it leaves out short paragraphs, lists of links and parts of code.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import cache
from itertools import pairwise
from typing import Any

from lxml.cssselect import CSSSelector
from lxml.etree import strip_elements
from lxml.html import HtmlElement

HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_NO_TEXT = (
    *("head", "script", "style", "template", "noscript", "svg", "canvas", "iframe", "object"),
    *("video", "audio", "select", "textarea", "input", "dialog", "nav", "annotation"),
)
_MAIN = "main, [role=main]"
#: The names that schema.org, microformats and publishing software give to the author's own text.
_BODY = (
    "[itemprop=articleBody], .entry-content, .e-content, .post-content, .markdown-body,"
    " #mw-content-text > .mw-parser-output"
)
_THEME_ROLES = frozenset(
    {"navigation", "banner", "contentinfo", "complementary", "search", "dialog", "menu", "toolbar"}
)
#: Classes of controls and marks, which are dropped wherever they are.
_CONTROL = re.compile(
    r"(?:^|[\s_-])(?:headerlink|editsection|linenos?|noprint|sr-only|screen-reader-text"
    r"|visually-?hidden|skip-link|viewcode-link|sharedaddy|toc|breadcrumbs?|jump-link"
    r"|printfooter|catlinks|category-generated)(?:\s|$)"
)
#: Classes and ids of a theme's blocks.
_THEME = re.compile(
    r"(?:^|[\s_-])(?:sidebar|navbar|nav|navigation|menu|footer|pagination|pager|comments|respond"
    r"|related|share|cookies?|consent|newsletter|byline|(?:post|entry)-meta)"
    r"(?:[_-](?:area|bar|banner|buttons|container|links|notice|posts|wrapper))?(?:\s|$)",
    re.IGNORECASE,
)
_PERMALINK_MARKS = ("#", "¶", "§", "🔗", "↩", "\u200b", "\uf0c1")
_ENTRY = re.compile(r"(?:^|\s)(?:post|entry|hentry|h-entry|teaser)(?:\s|$)")
#: A page with less than this share of its text outside links and headings is only a menu.
#: More would lose the introductions of long tables of contents.
_LEAST_PROSE = 0.02
#: The share of the text that an element must hold to stand for all of it. More lets in more of
#: the theme, and less loses text that lies beside the element.
_NEARLY_ALL = 0.9
#: What a theme may write around a short text. With more, a box could pass for a short page.
_THEME_LETTERS = 400


def find_main(
    page: HtmlElement,
    leads_away: Callable[[HtmlElement], bool],
    main_css: str | None,
    drop_css: str | None,
) -> tuple[str, HtmlElement | None]:
    """Return the title, and the main element if it has any text. The page is taken apart."""
    tab_title = " ".join(page.findtext("head/title", "").split())
    _drop(_css(drop_css)(page) if drop_css else [])
    strip_elements(page, *_NO_TEXT, with_tail=False)
    _drop(_controls(page))
    if main_css:
        h1 = _title_heading(page, page, tab_title)
        main = page.makeelement("div")
        main.extend(_outermost(_css(main_css)(page)))
    else:
        main = _around(_css(_MAIN)(page), page)
        is_marked = main is not page
        _drop(_teasers(main, leads_away))
        h1 = _title_heading(page, main, tab_title)
        _drop(_theme_blocks(main))
        main = _narrow(main, is_marked=is_marked)
    title = tab_title if h1 is None else words(h1)
    if not _has_prose(main):
        return title, None
    # Themes differ in whether the title is inside the text.
    if h1 is not None and main not in (h1, *h1.iterancestors()):
        h1.tail, main.text = main.text, None
        main.insert(0, h1)
    return title, main


def words(element: HtmlElement) -> str:
    return " ".join(element.text_content().split())


@cache
def _css(css: str) -> Callable[[HtmlElement], Any]:
    return CSSSelector(css, translator="html")


def _controls(page: HtmlElement) -> list[HtmlElement]:
    """A wrapper may be named for what it holds, as `div.with-toc` is."""
    half = _prose_size(page) / 2
    found = filter(_is_control, page.iterdescendants())
    return [x for x in found if x.tag in ("a", "button") or _prose_size(x) <= half]


def _is_control(element: HtmlElement) -> bool:
    if element.tag in ("body", "main"):
        return False
    if element.tag == "button":  # An accordion's button holds its heading.
        return element.getparent().tag not in HEADINGS and "aria-expanded" not in element.attrib
    if element.tag == "a" and "#" in element.get("href", "") and words(element) in _PERMALINK_MARKS:
        return True
    # The tabs that are not shown at first are text all the same.
    is_hidden = element.get("hidden") in ("", "hidden") and element.get("role") != "tabpanel"
    is_named = _CONTROL.search(element.get("class", "")) and element.find(".//h1") is None
    return bool(is_hidden or is_named)


def _teasers(main: HtmlElement, leads_away: Callable[[HtmlElement], bool]) -> list[HtmlElement]:
    """An archive's entries repeat other pages' text, under a heading that links to the page."""
    teasers = []
    for entry in main.iterdescendants("article", "li", "div"):
        if entry.tag == "div" and not _ENTRY.search(entry.get("class", "")):
            continue
        heading = min(entry.iter(*HEADINGS), key=lambda x: x.tag, default=None)
        if heading is None or words(entry).find(words(heading)) > _THEME_LETTERS:
            continue
        links = [*heading.iter("a"), *heading.iterancestors("a")]
        if any(words(heading) in words(link) and leads_away(link) for link in links):
            teasers.append(entry)
    # An article without a heading of its own may begin with teasers.
    return _innermost(teasers)


def _theme_blocks(main: HtmlElement) -> list[HtmlElement]:
    """What is named as part of a theme, unless it is a wrapper such as `div.has-sidebar`."""
    bodies = _css(_BODY)(main)
    holders = [*bodies, *main.xpath(".//article[.//h1]")]
    wrappers = {*holders, *(x for holder in holders for x in holder.iterancestors())}
    authored = {element for body in bodies for element in body.iter()}
    half = _prose_size(main) / 2

    def is_theme(element: HtmlElement) -> bool:
        if element in wrappers:
            return False
        if element.get("role") in _THEME_ROLES:
            return True
        if element in authored or element.tag in (*HEADINGS, "span", "code", "a", "dt", "p"):
            return False
        if element.tag in ("header", "aside"):  # Within the text, these are titles and notes.
            return not element.xpath("ancestor::*[self::main or self::article or @role='main']")
        if element.tag == "footer":
            return element.getparent().tag not in ("blockquote", "figure")
        # An id that is made from a heading, as in `section#cookies`, says nothing of the theme.
        is_section = len(element) and element[0].tag in (*HEADINGS, "span")
        names = f"{element.get('class', '')} {'' if is_section else element.get('id', '')}"
        is_named = element.tag == "form" or _THEME.search(names)
        return bool(is_named and (holders or _prose_size(element) <= half))

    return list(filter(is_theme, main.iterdescendants()))


def _narrow(main: HtmlElement, *, is_marked: bool) -> HtmlElement:
    if bodies := _css(_BODY)(main):
        body = _around(bodies, main)
        # A theme may give the same name to a small box.
        if _prose_size(main) <= 4 * _prose_size(body) + _THEME_LETTERS:
            return body
    if articles := main.findall(".//article"):
        article = _around(articles, main)
        has_title = article.find(".//h1") is not None
        if _prose_size(article) >= _prose_size(main) * (0.5 if has_title else _NEARLY_ALL):
            return article
    return main if is_marked else _guess(main)


def _guess(page: HtmlElement) -> HtmlElement:
    """Return the smallest block that holds nearly all that trafilatura takes for main text."""
    # It is slow to import, and many sites never need it.
    from trafilatura import extract

    kept = extract(deepcopy(page), fast=True, favor_recall=True, include_comments=False) or ""
    pairs = set(pairwise(kept.split()))
    sizes: Counter[HtmlElement] = Counter()
    for element in reversed(list(page.iter())):
        for text in filter(None, [element.text, *(child.tail for child in element)]):
            sizes[element] += sum(pair in pairs for pair in pairwise(text.split()))
        sizes[element.getparent()] += sizes[element]
    blocks = page.iter("body", "div", "section", "article", "td")
    holders = [block for block in blocks if sizes[block] >= sizes[page] * _NEARLY_ALL > 0]
    # A long section may hold nearly all, but its page begins with the title.
    titled = [block for block in holders if block.tag != "body" and block.find(".//h1") is not None]
    block = (titled or holders or [page])[-1]
    has_sibling_sections = block.xpath("../*[self::h2 or h2]") not in ([], [block])
    return block.getparent() if has_sibling_sections and not titled else block


def _title_heading(page: HtmlElement, main: HtmlElement, tab_title: str) -> HtmlElement | None:
    """An `h1` is the same in every theme, unlike `title`, but it may be the site's name."""
    marked = [] if main is page else main.findall(".//h1")
    unlinked = page.xpath("//h1[not(.//a[@href])]")
    named = [h1 for h1 in unlinked if tab_title.startswith(words(h1))]
    inner = [h1 for h1 in unlinked if not h1.xpath("ancestor::header[not(ancestor::article)]")]
    return next(filter(words, [*marked, *named, *inner]), None)


def _has_prose(main: HtmlElement) -> bool:
    return _prose_size(main) > _size(main.itertext()) * _LEAST_PROSE


def _prose_size(element: HtmlElement) -> int:
    """Count the letters outside links and headings."""
    others = [x for x in element.iterdescendants("a", *HEADINGS) if x.tag != "a" or x.get("href")]
    return _size(element.itertext()) - sum(_size(x.itertext()) for x in _outermost(others))


def _size(texts: Iterable[str]) -> int:
    return sum(map(len, re.findall(r"\w+", "".join(texts))))


def _around(elements: list[HtmlElement], root: HtmlElement) -> HtmlElement:
    """Return the smallest element that holds all of these, which are in document order."""
    if not elements:
        return root
    above_first = {elements[0], *elements[0].iterancestors()}
    return next(x for x in (elements[-1], *elements[-1].iterancestors()) if x in above_first)


def _outermost(elements: list[HtmlElement]) -> list[HtmlElement]:
    members = set(elements)
    return [element for element in elements if members.isdisjoint(element.iterancestors())]


def _innermost(elements: list[HtmlElement]) -> list[HtmlElement]:
    ancestors = {ancestor for element in elements for ancestor in element.iterancestors()}
    return [element for element in elements if element not in ancestors]


def _drop(elements: Iterable[HtmlElement]) -> None:
    for element in list(elements):
        if element.getparent() is not None:
            element.drop_tree()
