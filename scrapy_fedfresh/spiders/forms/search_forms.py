"""Finds a page's search forms, and fills them in.

A form must show that it searches, and show no sign of doing anything else.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from form2request import form2request  # type: ignore[import-untyped, unused-ignore]
from lxml.html import FormElement, HtmlElement
from scrapy import Request
from scrapy.http import TextResponse

from scrapy_fedfresh.spiders.forms.queries import Query

#: Stems of "search", in the languages that have most sites.
SEARCH = re.compile(
    r"(?<!re)search|\b(?:find|filter|lookup|results?\b|such(?:e|en|begriff|wort)?\b|(?:re)?cherch"
    r"|busca|b[uú]squeda|pesquis|(?:ri)?cerca|zoek|s[oöø]k\b|søg|haku\b|hae\b|(?:wy)?szuk"
    r"|(?:vy)?hled|keres|c[aă]ut[aă]|ara(?:ma)?\b|cari\b|tìm|поиск|найти|искать|пошук|αναζ)"
    r"|搜索|搜尋|検索|검색|بحث|جستجو|חיפוש|खोज|ค้นหา"
)
_QUERY_NAME = re.compile(r"q|s|kw|query|key ?words?|terms?")
_OTHER_PURPOSE = re.compile(
    r"\b(?:log ?(?:in|on|out)|sign ?(?:in|up|out)|user ?name|password|register|e ?mail|newsletter"
    r"|(?:un)?subscri\w+|alert|notify|comment|reply|feedback|message|contact|cart|basket|checkout"
    r"|buy|quantity|qty|coupon|voucher|add|save|delete|remove|vote|poll|send|locale|currency"
    r"|(?:set ?)?lang(?:uage)?|anmeld\w+|abonn\w+|kontakt|warenkorb|sprache|speichern|connexion"
    r"|panier|langue|enregistrer|suscri\w+|contacto|carrito|idioma|guardar|iscri\w+|carrello"
    r"|lingua)\b"
)
_BOXES = {"text", "search"}
_PERSONAL = {"password", "email", "tel", "file", "textarea"}
_BUTTONS = {"submit", "image"}
_LABELS = ("id", "name", "class", "placeholder", "aria-label", "title")


@dataclass(frozen=True)
class SearchForm:
    element: FormElement
    encoding: str
    #: The name of the field that takes words, if there is one.
    box: str | None
    #: The values of each select and group of radio buttons.
    options: dict[str, list[str]]

    @property
    def key(self) -> str:
        """Say what copies of the form share, on other pages and in other runs."""
        blank = form2request(self.element)
        names = sorted({field.name for field in self.element.inputs if field.name})
        return " ".join([blank.method, re.split("[?;#]", blank.url)[0], *names])

    def request(self, query: Query, **arguments: Any) -> Request:
        values = dict(query.options) | ({self.box: query.word} if self.box else {})
        filled = form2request(self.element, values, enctype="application/x-www-form-urlencoded")
        if filled.method == "GET":
            url = urlsplit(filled.url)
            return Request(url._replace(query=self._recode(url.query)).geturl(), **arguments)
        body = self._recode(filled.body.decode())
        return Request(filled.url, method="POST", headers=filled.headers, body=body, **arguments)

    def _recode(self, data: str) -> str:
        """Browsers answer in the page's encoding, and form2request always in UTF-8."""
        pairs = parse_qsl(data, keep_blank_values=True)
        return urlencode(pairs, encoding=self.encoding, errors="xmlcharrefreplace")


def search_forms(response: TextResponse) -> Iterator[SearchForm]:
    for element in response.selector.root.iter("form"):
        # A form that cannot be submitted, as with a malformed action, is passed over.
        with suppress(ValueError, NotImplementedError):
            if form := _search_form(element, response.encoding):
                form.request(Query())
                yield form


def _search_form(form: FormElement, encoding: str) -> SearchForm | None:
    controls = list(form.iter("input", "select", "textarea", "button"))
    boxes = [each for each in controls if _kind(each) in _BOXES and each.get("name")]
    box = max(boxes, key=_takes_queries, default=None)
    options = _options(controls)
    if (box is None and not options) or any(_kind(each) in _PERSONAL for each in controls):
        return None

    # The first button is the one that is pressed.
    button = [each for each in controls if _kind(each) in _BUTTONS][:1]
    deed = _plain(
        form.get("action"),
        *(each.get(name) for each in button for name in ("value", "alt", "formaction")),
        *(each.text_content() for each in button),
    )
    commands = form.xpath(".//input[@name='action' or @name='do' or @name='op']/@value")
    labels = _labels(form, *button, *boxes)
    # A search box may well say "Find a contact", so only its name can count against it.
    names = _plain(*commands, *(each.get("name") for each in boxes))
    if _OTHER_PURPOSE.search(f"{deed} | {names} | {_labels(form, *button)}"):
        return None

    is_marked = form.xpath("ancestor-or-self::*[@role='search' or self::search]")
    searches = is_marked or SEARCH.search(deed)
    # A POST may change something, so hints that would do for a GET are not enough.
    if form2request(form).method == "GET":
        searches = searches or SEARCH.search(labels) or any(map(_takes_queries, boxes))
    name = None if box is None else box.get("name")
    return SearchForm(form, encoding, name, options) if searches else None


def _options(controls: list[HtmlElement]) -> dict[str, list[str]]:
    options: dict[str, list[str]] = {}
    for control in controls:
        name = control.get("name")
        if not name or "disabled" in control.attrib or _OTHER_PURPOSE.search(_plain(name)):
            continue
        if control.tag == "select":
            options[name] = control.value_options
        elif _kind(control) == "radio":
            options.setdefault(name, []).append(control.get("value", "on"))
    return {name: values for name, values in options.items() if len(values) > 1}


def _kind(control: HtmlElement) -> str:
    default = {"input": "text", "button": "submit"}.get(control.tag, control.tag)
    return str(control.get("type") or default).lower()


def _takes_queries(box: HtmlElement) -> bool:
    is_named_so = _QUERY_NAME.fullmatch(_plain(box.get("name"))) or SEARCH.search(_labels(box))
    return _kind(box) == "search" or bool(is_named_so)


def _labels(*elements: HtmlElement) -> str:
    return _plain(*(element.get(name) for element in elements for name in _LABELS))


def _plain(*texts: str | None) -> str:
    """Turn identifiers and URLs into lower-case words."""
    text = unquote(" ".join(filter(None, texts)))
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\s\d_./=?&\[\]-]+", " ", text).lower().strip()
