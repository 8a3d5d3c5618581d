"""Converts a main element to Markdown, and parts it at its headings."""

import re
from copy import deepcopy
from typing import Any

from lxml.etree import strip_attributes, strip_tags
from lxml.html import HtmlElement, tostring
from markdownify import MarkdownConverter

from scrapy_fedfresh.spiders.documents.document import Passage
from scrapy_fedfresh.spiders.documents.main_text import HEADINGS, words

# Unicode sets this character aside for a program's own use. It tells headings from lines of code.
_MARK = "\ufdd0"
_HEADING = re.compile(rf"^{_MARK}([1-6]) (.*)$", re.MULTILINE)
_LANGUAGE = re.compile(r"\b(?:language|lang|highlight)-(?!default|none|text)([\w+#]+)")
#: Blocks that markdownify would run together, or give a syntax that is not CommonMark.
_PLAIN_BLOCKS = (
    *("dl", "dt", "dd", "aside", "header", "footer", "main", "details", "summary", "figure"),
    *("address", "center", "form", "fieldset", "legend"),
)


class _Converter(MarkdownConverter):
    def convert_pre(self, el: Any, text: str, parent_tags: set[str]) -> str:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
        code = text.strip("\n").rstrip()
        return f"\n\n{fence}{el.get('lang', '')}\n{code}\n{fence}\n\n" if code else ""


_CONVERTER = _Converter(
    bs4_options="lxml",
    bullets="-",
    heading_style="atx",
    table_infer_header=True,
    # Escapes would hide names such as max_size from a search.
    escape_asterisks=False,
    escape_underscores=False,
)


def passages(main: HtmlElement) -> list[Passage]:
    main = deepcopy(main)  # which leaves behind any table or list around it
    _undo_layout(main)
    for block in main.iter("pre"):
        _flatten_code(block)
    for heading in list(main.iter(*HEADINGS)):
        _mark(heading)
    for image in main.iter("img"):
        image.text = f" {alt} " if (alt := image.get("alt")) else None
    for label in main.iter("label", "button"):
        label.tail = f" {label.tail or ''}"
    # Addresses are left out, so a moved target changes no text. Fewer elements also convert faster.
    strip_tags(main, "a", "span", "img")
    strip_attributes(main, "class", "id", "style")
    markdown = _CONVERTER.convert(tostring(main, encoding="unicode", with_tail=False))
    lead, *rest = _HEADING.split(markdown)
    headed = zip(map(int, rest[::3]), rest[1::3], rest[2::3], strict=True)
    return [Passage(0, "", lead), *map(Passage._make, headed)]


def _undo_layout(main: HtmlElement) -> None:
    """A table that holds code, headings or tables is layout, and would put each on one line."""
    main.tag = "div"
    for table in main.xpath(".//table[.//pre or .//table or .//h1 or .//h2 or .//h3]"):
        for part in table.xpath(". | * | tr/* | */tr | */tr/*"):
            if part.tag in ("table", "thead", "tbody", "tfoot", "tr", "td", "th"):
                part.tag = "div"
    for block in list(main.iter(*_PLAIN_BLOCKS)):
        block.tag = "div"


def _flatten_code(block: HtmlElement) -> None:
    """Highlighters wrap each token, and some end lines with elements."""
    for line in block.iterdescendants("br", "div"):
        if not line.text_content().endswith("\n") and line.find(".//br") is None:
            line.tail = "\n" + (line.tail or "").removeprefix("\n" if line.tag == "div" else "")
    named = [*block.iterchildren("code"), block, *block.xpath("ancestor::*[position() <= 2]")]
    language = _LANGUAGE.search(" ".join(element.get("class", "") for element in named))
    block.set("lang", language[1] if language else "")
    strip_tags(block, "*")


def _mark(heading: HtmlElement) -> None:
    """A heading within a list, a quotation or a table stays in that block."""
    text, is_nested = words(heading), heading.xpath("ancestor::blockquote | ancestor::table")
    if text and not is_nested and not heading.xpath("ancestor::li"):
        level = heading.tag[1]
        heading.clear(keep_tail=True)
        heading.tag, heading.text = "p", f"{_MARK}{level} {text}"
