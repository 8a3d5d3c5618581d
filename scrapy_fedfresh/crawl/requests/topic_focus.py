"""Follows a topic through the crawl: it scores pages and links, and gives up on barren branches."""

import logging
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.responsetypes import responsetypes
from xxhash import xxh3_64_hexdigest, xxh32_intdigest

from scrapy_fedfresh.coordinator.merges import Merge
from scrapy_fedfresh.coordinator.messages import Report
from scrapy_fedfresh.crawl.visit import Visit
from scrapy_fedfresh.discovery.topic.relevance import Reading, Relevance, neutral_link
from scrapy_fedfresh.errors import SettingError
from scrapy_fedfresh.frontier.importance import as_grade, barren_after
from scrapy_fedfresh.settings import Config
from scrapy_fedfresh.storage.base import Store
from scrapy_fedfresh.storage.schema import TOPIC

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class _Page:
    reading: Reading | None = None
    unread: bool = False  # its body is as before, so it is read only if a link needs that
    barren: int = 0  # irrelevant pages in a row, up to and including this one


class TopicFocus:
    """The rule for branches is that of fish search (De Bra and Post, 1994)."""

    def __init__(self, crawler: Crawler, config: Config, code_digest: int, store: Store) -> None:
        self._crawler = crawler
        self._focus = focus = config.focus
        self._patience = config.policy.patience
        self._code_digest = code_digest
        self._pages: WeakKeyDictionary[Visit, _Page] = WeakKeyDictionary()
        files = {}
        for path in focus.example_files:
            try:
                body = path.read_bytes()
            except OSError as error:
                raise SettingError(
                    f"FEDFRESH_TOPIC_EXAMPLES names {str(path)!r}, which cannot be read "
                    f"({error.strerror})."
                ) from None
            kind = responsetypes.from_args(filename=path.name, body=body)
            files[xxh3_64_hexdigest(body)] = kind(path.absolute().as_uri(), body=body)
        self._saved = TOPIC.read(store)
        self._relevance = Relevance(focus.keywords, self._saved)
        if self._relevance.examples - {*files, *focus.example_urls}:  # it is another topic
            self._relevance = Relevance(focus.keywords, None)
        for name, response in files.items():
            self._relevance.learn_example(name, response)
        self._changed = bool(files)

    async def fetch_examples(self) -> None:
        """Learn the example pages that earlier runs have not. Raise if there is no topic then."""
        for url in self._focus.example_urls:
            if url not in self._relevance.examples:
                try:
                    request = Request(url, meta={"allow_offsite": True})
                    self._learn(url, await self._crawler.engine.download_async(request))
                except Exception as error:  # whatever a download can end in
                    logger.warning("The example page %s cannot be used: %s", url, error)
        if not (self._focus.keywords or self._relevance.examples):
            raise SettingError(
                "None of FEDFRESH_TOPIC_EXAMPLES could be read as text, so there is no topic. "
                "Correct them, or add keywords in FEDFRESH_TOPIC."
            )

    def read(self, visit: Visit) -> None:
        """Score a page, unless these very bytes have been scored before."""
        assert visit.lease is not None
        assert visit.fetch is not None
        row, record, response = visit.lease.page, visit.lease.record, visit.fetch.response
        scored = visit.is_revisit and row["relevance"] and record.code == self._code_digest
        page = self._page(visit)
        page.unread = bool(scored and record.body == xxh32_intdigest(response.body))
        if not page.unread:
            page.reading = self._relevance.read(response, learn=not visit.is_revisit)
            self._changed |= not visit.is_revisit
        grade = as_grade(page.reading.score) if page.reading else int(row["relevance"])
        page.barren = barren_after(int(row["barren"]), grade)

    def grade_link(self, request: Request, parent: Visit | None, *, new: bool) -> tuple[int, bool]:
        """Return the relevance of a link to an unfetched page, and whether to give it up.

        At the end of a barren branch, only a link whose own words are on the topic goes on.
        """
        if parent is None:
            return as_grade(1), False
        page = self._page(parent)
        if page.unread and not new:
            return 0, False
        if page.unread and parent.fetch:
            page.unread = False
            page.reading = self._relevance.read(parent.fetch.response, learn=False)
        grade = as_grade(self._relevance.link(request, page.reading))
        at_end = new and page.barren >= self._patience
        return grade, at_end and grade <= as_grade(neutral_link(page.reading))

    def barren(self, visit: Visit) -> int:
        return self._page(visit).barren

    def columns(self, visit: Visit) -> dict[str, int]:
        reading = self._page(visit).reading
        return {"relevance": as_grade(reading.score)} if reading else {}

    def report(self, report: Report, save: bool) -> None:
        if save and self._changed:
            mine, onto = self._relevance.save()
            report.merges.append(Merge(TOPIC, self._saved, mine, onto))
            self._saved, self._changed = mine, False

    def _page(self, visit: Visit) -> _Page:
        return self._pages.setdefault(visit, _Page())

    def _learn(self, url: str, response: Response) -> None:
        if response.status != 200:
            raise ValueError(f"it answered {response.status}")
        self._relevance.learn_example(url, response)
        self._changed = True
