"""Reads an HTML page: its links, what it tells robots, and its sections."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import urldefrag, urljoin

from lxml.html import HtmlElement, HTMLParser, document_fromstring

from scrapy_fedfresh.spiders.documents.document import Document, Job
from scrapy_fedfresh.spiders.documents.main_text import find_main
from scrapy_fedfresh.spiders.documents.markdown import passages
from scrapy_fedfresh.spiders.documents.sections import sections

MAX_PAGE_BYTES = 8 * 2**20
_PARSER = HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)


def read_page(job: Job) -> Document:
    if len(job.body) > MAX_PAGE_BYTES:
        return Document(fault=f"it is over {MAX_PAGE_BYTES >> 20} MiB")
    # The parser refuses a page without any element.
    page = document_fromstring(job.body + b"<p>", _PARSER)
    base = next(_urls(page.iterfind(".//base"), job.url), job.url)
    links = (x for x in page.iter("a", "area", "frame") if "nofollow" not in _relations(x))
    canonicals = (x for x in page.iter("link") if "canonical" in _relations(x))
    robots = (x for x in page.iter("meta") if x.get("name", "").lower() == "robots")
    document = Document(
        links=list(dict.fromkeys(_urls(links, base))),
        canonical=next(_urls(canonicals, base), None),
        robots=[meta.get("content", "") for meta in robots],
    )
    own_urls = {url.rstrip("/") for url in (job.url, document.canonical) if url}

    def leads_to_another_page(link: HtmlElement) -> bool:
        site = urljoin(job.url, "/")
        urls = _urls([link], base)
        return any(url.startswith(site) and url.rstrip("/") not in own_urls for url in urls)

    document.title, main = find_main(page, leads_to_another_page, job.main_css, job.drop_css)
    if main is not None:
        document.sections = sections(document.title, passages(main), job.max_section_chars)
    return document


def _relations(element: HtmlElement) -> list[str]:
    return str(element.get("rel", "")).lower().split()


def _urls(elements: Iterable[HtmlElement], base: str) -> Iterator[str]:
    targets = (element.get("href", element.get("src")) for element in elements)
    for target in dict.fromkeys(x.strip().partition("#")[0] for x in targets if x is not None):
        with suppress(ValueError):
            yield urldefrag(urljoin(base, target)).url
