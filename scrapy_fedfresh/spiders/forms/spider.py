"""The requests and callbacks of FormSpider.

A start page gives forms. Each form is asked a nonsense word, to learn its frame, and then whatever
its planner hands out: the last page of one query's results leads to the next query. Known pages are
requested from the start page too, so they depend on no query's results.
"""

from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass
from inspect import isawaitable
from typing import Any, Self
from urllib.parse import urlsplit

from msgspec import convert, to_builtins
from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, IgnoreRequest
from scrapy.http import HtmlResponse, Response
from scrapy.settings import BaseSettings
from scrapy.spidermiddlewares.httperror import HttpError
from scrapy.utils.asyncgen import as_async_generator
from scrapy.utils.misc import arg_to_iter
from scrapy.utils.url import url_is_from_any_domain

from scrapy_fedfresh.crawl.scrapy_internals import Invocation, honour_depth_reset
from scrapy_fedfresh.errors import SettingError
from scrapy_fedfresh.spiders.forms import memory
from scrapy_fedfresh.spiders.forms.queries import History, Planner, Query
from scrapy_fedfresh.spiders.forms.results import NONSENSE, Frame, ResultsPage, links_with_text
from scrapy_fedfresh.spiders.forms.search_forms import SEARCH, SearchForm, search_forms
from scrapy_fedfresh.spiders.forms.words import guesses, texts

_CONTROL = Query(NONSENSE)
_REDIRECTS = [301, 302, 303, 307, 308]
_MAX_HOPS = 5
#: How many of a start page's links to "Search" are tried, if it has no form itself.
_MAX_SEARCH_PAGES = 3
#: A page is forgotten when it has been missing in this many runs in a row.
_MAX_MISSES = 2
#: In case of a kill, the memory is saved whenever the known pages have grown by this factor.
_SAVE_GROWTH = 1.25


@dataclass
class _Search:
    """One form, and how far this run has got with it."""

    form: SearchForm
    planner: Planner
    #: The page on which the form was first seen.
    home: str
    home_texts: list[str]
    frame: Frame | None = None


class FormSpider(Spider):
    """Reaches the pages behind the search forms on `start_urls`, and passes each to `parse`."""

    #: The first exploration ends when this many queries in a row have found next to nothing.
    patience: int = 15
    #: The same for a later run, which also repeats this many old queries.
    probes: int = 2

    @classmethod
    def update_settings(cls, settings: BaseSettings) -> None:
        super().update_settings(settings)
        # The project's own setting still wins.
        settings.set("ROBOTSTXT_OBEY", True, priority="addon")

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Self:
        spider = super().from_crawler(crawler, *args, **kwargs)
        with Invocation.of(crawler).stopping_on_errors():
            spider._open(kwargs)
        crawler.signals.connect(spider._close, signals.spider_closed)
        return spider

    def _open(self, arguments: dict[str, Any]) -> None:
        for name in ("patience", "probes"):
            value = str(getattr(self, name))
            if not value.isdecimal() or not int(value):
                raise SettingError(f"{name} must be a whole number above 0, not {value!r}")
            setattr(self, name, int(value))
        self._path = memory.memory_path(self.name, arguments | {"start_urls": self.start_urls})
        self._memory = memory.load(self._path)
        self._saved_pages = len(self._memory.pages)
        self._searches: dict[str, _Search] = {}
        self._sites = set(map(_site, self.start_urls))
        self._unread_starts = 0
        self._first_uses: dict[tuple[str, bytes], object] = {}

    async def start(self) -> AsyncIterator[Any]:
        honour_depth_reset(self.crawler)
        self._unread_starts = len(self.start_urls)
        for url in self.start_urls:
            yield Request(url, self.parse_forms, errback=self._start_failed, dont_filter=True)

    def parse(self, response: Response, **kwargs: Any) -> Any:
        """Handle a page that a search has found. Override this."""
        title = response.css("title::text").get("") if isinstance(response, HtmlResponse) else ""
        yield {"url": response.url, "title": " ".join(title.split())}

    def parse_forms(self, response: Response) -> Iterator[Request]:
        """Start to search with the forms on this page."""
        self._sites.add(_site(response.url))
        if isinstance(response, HtmlResponse):
            forms = [f for f in search_forms(response) if self._is_on_site(f.request(Query()).url)]
            for form in {form.key: form for form in forms}.values():
                yield from self._begin(form, response)
            if not forms and response.meta.get("is_start_request"):
                yield from self._find_search_pages(response)
        self._end_start_page()

    def _find_search_pages(self, response: HtmlResponse) -> Iterator[Request]:
        urls = dict.fromkeys(
            url
            for url, text in links_with_text(response)
            if SEARCH.search(f"{text} {urlsplit(url).path}".lower()) and self._is_on_site(url)
        )
        for url in list(urls)[:_MAX_SEARCH_PAGES]:
            self._unread_starts += 1
            yield Request(url, self.parse_forms, errback=self._start_failed, dont_filter=True)

    def _start_failed(self, failure: Any) -> None:
        self.logger.warning("%s cannot be read: %s", failure.request.url, failure.value)
        self._end_start_page()

    def _end_start_page(self) -> None:
        self._unread_starts -= 1
        if self._unread_starts == 0 and not self._searches:
            self.logger.error(
                "No search form was found at %s. Put a page that has one in start_urls.",
                ", ".join(self.start_urls),
            )
            raise CloseSpider("no_search_form")

    def _begin(self, form: SearchForm, response: HtmlResponse) -> Iterator[Request]:
        key = form.key
        if key not in self._searches:
            planner = Planner(
                self._memory.forms.get(key, History()),
                form.options,
                takes_words=bool(form.box),
                patience=self.patience,
                probes=self.probes,
            )
            self._searches[key] = _Search(
                form, planner, response.url, texts(response.selector.root)
            )
            self._count("forms")
        search = self._searches[key]
        if search.home != response.url:
            return
        search.form = form
        if form.box:
            yield self._ask(key, _CONTROL)
        else:
            yield from self._open_search(key, Frame(response, is_sure=False))
        if key == next(iter(self._searches)):
            yield from map(self._page_request, list(self._memory.pages))

    def _open_search(self, key: str, frame: Frame) -> Iterator[Request]:
        search = self._searches[key]
        search.frame = frame
        content = [text for text in search.home_texts if text not in frame.texts]
        search.planner.vocabulary.hint(guesses(content, search.home_texts))
        search.planner.vocabulary.ignore(frame.texts)
        for query in dict.fromkeys(search.planner.opening):
            yield self._ask(key, query)
        yield from self._ask_next(key)

    def _ask_next(self, key: str) -> Iterator[Request]:
        search = self._searches[key]
        if search.frame and (query := search.planner.next_query()) is not None:
            yield self._ask(key, query)

    def _ask(self, key: str, query: Query) -> Request:
        self._count("queries")
        request = self._searches[key].form.request(query, **self._search_arguments(key, query, 1))
        return self._unfiltered(request)

    def _unfiltered(self, request: Request) -> Request:
        """Scrapy would drop a request that another query has made too, and so end the chain."""
        first_use = self._first_uses.setdefault((request.url, request.body), request.cb_kwargs)
        return request.replace(dont_filter=first_use != request.cb_kwargs)

    def _search_arguments(self, key: str, query: Query, number: int) -> dict[str, Any]:
        return {
            "callback": self._parse_results,
            "errback": self._search_failed,
            "cb_kwargs": {"key": key, "asked": to_builtins(query), "number": number},
            # Pages go first, since their words make for better queries.
            "priority": -1,
            "meta": {
                # A search is a page of its own under the add-on, even if it is a POST.
                "fedfresh": True,
                # Scrapy would drop a redirect to a known page without a word, and end the chain.
                "handle_httpstatus_list": _REDIRECTS,
                # One query leads to the next, but lies no deeper in the site.
                "depth_reset": True,
            },
        }

    def _parse_results(
        self, response: Response, key: str, asked: Any, number: int, hops: int = 0
    ) -> Iterator[Request]:
        if key not in self._searches:
            return
        search, query = self._searches[key], convert(asked, Query)
        if hops < _MAX_HOPS and (hop := self._redirect(response, hops)):
            yield hop
        elif not isinstance(response, HtmlResponse) or response.status in _REDIRECTS:
            yield from self._end_query(key, query, failed=True)
        elif query == _CONTROL:
            yield from self._open_search(key, Frame(response))
        elif hops and response.url == search.home:
            yield from self._end_query(key, query)
        elif hops and _is_single_result(response, search, query):
            search.planner.add_results(query, [response.url])
            yield from self._found([response.url])
            yield from self._end_query(key, query)
        else:
            yield from self._read_results(response, key, query, number)

    def _redirect(self, response: Response, hops: int) -> Request | None:
        location = response.headers.get("Location")
        if response.status not in _REDIRECTS or not location:
            return None
        url, request = response.urljoin(location.decode("latin-1")), response.request
        if not (request and self._is_on_site(url)):
            return None
        if response.status in (301, 302, 303):
            request = request.replace(method="GET", body=b"", headers={})
        meta = {"handle_httpstatus_list": _REDIRECTS, "depth_reset": True}
        arguments = request.cb_kwargs | {"hops": hops + 1}
        return request.replace(url=url, dont_filter=True, meta=meta, cb_kwargs=arguments)

    def _read_results(
        self, response: HtmlResponse, key: str, query: Query, number: int
    ) -> Iterator[Request]:
        search = self._searches[key]
        fields = [search.form.box] if search.form.box else search.form.options
        page = ResultsPage(response, search.frame or Frame(), query.word, fields, self._is_on_site)
        results = page.results()
        self._count("result_pages")
        for url, entry in results.items():
            search.planner.vocabulary.learn_entry(url, entry)
        has_more = search.planner.add_results(query, results)
        yield from self._found(results)

        sequel = page.next_page(number) if has_more else None
        if sequel and sequel != response.url:
            yield self._unfiltered(
                Request(sequel, **self._search_arguments(key, query, number + 1))
            )
        else:
            yield from self._end_query(key, query)

    def _search_failed(self, failure: Any) -> Iterator[Request]:
        request = failure.request
        key, query = request.cb_kwargs["key"], convert(request.cb_kwargs["asked"], Query)
        if key not in self._searches:
            return
        response = failure.value.response if failure.check(HttpError) else None
        if query == _CONTROL and response is None and failure.check(IgnoreRequest):
            self.logger.error("Searching at %s is not allowed: %s", request.url, failure.value)
        elif query == _CONTROL and isinstance(response, HtmlResponse):
            yield from self._open_search(key, Frame(response))
        else:
            # Some sites answer 404 when nothing matches.
            is_empty = response is not None and response.status == 404
            yield from self._end_query(key, query, failed=not is_empty)

    def _end_query(self, key: str, query: Query, *, failed: bool = False) -> Iterator[Request]:
        if failed:
            self._count("failed_queries")
        if query == _CONTROL:
            yield from self._open_search(key, Frame())
            return
        self._searches[key].planner.finish(query, failed=failed)
        if len(self._memory.pages) > self._saved_pages * _SAVE_GROWTH:
            self._save()
        yield from self._ask_next(key)

    def _found(self, urls: Iterable[str]) -> Iterator[Request]:
        for url in urls:
            if url not in self._memory.pages:
                self._memory.pages[url] = 0
                self._count("new_pages")
            yield self._page_request(url)

    def _page_request(self, url: str) -> Request:
        return Request(url, self._parse_page, errback=self._page_failed)

    async def _parse_page(self, response: Response) -> AsyncIterator[Any]:
        url = _first_url(response)
        if url in self._memory.pages and "reused" not in response.flags:
            self._memory.pages[url] = 0
        pieces = texts(response.selector.root) if isinstance(response, HtmlResponse) else []
        for key, search in list(self._searches.items()):
            search.planner.vocabulary.learn_page(url, pieces)
            # The planner may have run out of words.
            for request in self._ask_next(key):
                yield request

        output = self.parse(response)
        output = await output if isawaitable(output) else output
        is_async = isinstance(output, AsyncIterator)
        async for each in output if is_async else as_async_generator(arg_to_iter(output)):
            yield each

    def _page_failed(self, failure: Any) -> Any:
        pages = self._memory.pages
        if failure.check(HttpError) and failure.value.response.status in (404, 410):
            url = _first_url(failure.value.response)
            pages[url] = pages.get(url, 0) + 1
            if pages[url] >= _MAX_MISSES:
                del pages[url]
        return failure

    def _close(self) -> None:
        self._save()
        if any(search.frame for search in self._searches.values()) and not self._memory.pages:
            self.logger.warning("No search gave a result. Results must be links in the HTML.")

    def _save(self) -> None:
        if self._searches:
            self._memory.forms |= {key: s.planner.history() for key, s in self._searches.items()}
            self._saved_pages = len(self._memory.pages)
            memory.save(self._memory, self._path)

    def _is_on_site(self, url: str) -> bool:
        if domains := getattr(self, "allowed_domains", None):
            return url_is_from_any_domain(f"//{urlsplit(url).hostname}", domains)
        return _site(url) in self._sites

    def _count(self, name: str) -> None:
        assert self.crawler.stats
        self.crawler.stats.inc_value(f"formspider/{name}")


def _is_single_result(response: HtmlResponse, search: _Search, query: Query) -> bool:
    """Tell a redirect to the one page that matches from a redirect to a list of results."""
    values = [value.lower() for value in response.xpath("//input/@value").getall()]
    is_list = query.word in values or SEARCH.search(response.url.lower())
    return bool(query.word) and not (is_list or search.form.element.method == "POST")


def _first_url(response: Response) -> str:
    return str(response.meta.get("redirect_urls", [response.url])[0])


def _site(url: str) -> str:
    return urlsplit(url).netloc.lower().removeprefix("www.")
