"""Follows a topic through the crawl: it scores pages and links, and gives up on barren branches."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.responsetypes import responsetypes
from xxhash import xxh3_64_hexdigest, xxh32_intdigest

from scrapy_fedfresh.coordinator.merges import Merge
from scrapy_fedfresh.coordinator.messages import Report
from scrapy_fedfresh.crawl.requests.topic_judges import ByMeaning, ByWords, Judge
from scrapy_fedfresh.crawl.visit import Visit
from scrapy_fedfresh.discovery.genetic import Population, migrate
from scrapy_fedfresh.discovery.topic.page_text import Reading
from scrapy_fedfresh.discovery.topic.relevance import link_score, link_text
from scrapy_fedfresh.embeddings import Embedder
from scrapy_fedfresh.errors import SettingError
from scrapy_fedfresh.frontier.importance import ON_TOPIC, as_grade, as_relevance, barren_after
from scrapy_fedfresh.settings import Config
from scrapy_fedfresh.settings.config import Focus
from scrapy_fedfresh.storage.base import Store
from scrapy_fedfresh.storage.schema import MEANING, SCORERS, TOPIC, Document

logger = logging.getLogger(__name__)

# How much of a page's link texts a model sees. A link to a known page has been judged by another
# text already, so those get little.
MOST_LINK_CHARS = {"new": 32_000, "known": 1000}


@dataclass(slots=True)
class _Page:
    reading: Reading | None = None
    unread: bool = False  # its body is as before, so it is read only if a link needs that
    barren: int = 0  # irrelevant pages in a row, up to and including this one
    links: dict[str, float] = field(default_factory=dict)  # a model's scores, by URL
    link_chars: Counter[str] = field(default_factory=Counter)


def load_model(focus: Focus) -> Embedder | None:
    if focus.model is None:
        return None
    folder = focus.root / focus.model
    return Embedder(str(folder) if folder.is_dir() else focus.model)


class TopicFocus:
    """The rule for branches is that of fish search (De Bra and Post, 1994)."""

    def __init__(
        self,
        crawler: Crawler,
        config: Config,
        code_digest: int,
        store: Store,
        embedder: Embedder | None,
    ) -> None:
        self.has_model = embedder is not None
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
        self._document: Document[Any] = MEANING if embedder else TOPIC
        saved: Any = self._document.read(store)
        self._saved = saved
        judge = partial(ByMeaning, embedder) if embedder else ByWords
        self._relevance: Judge = judge(focus.keywords, self._saved)
        if {*self._relevance.examples} - {*files, *focus.example_urls}:  # it is another topic
            self._relevance = judge(focus.keywords, None)
        for name, response in files.items():
            self._relevance.learn_example(name, response)
        self._changed = bool(files)
        is_genetic = config.policy.discovery == "genetic"
        self._saved_scorers = SCORERS.read(store) if is_genetic else None
        self._population = Population(focus.seed, self._saved_scorers) if is_genetic else None
        self._regraded: dict[int, int] = {}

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

    async def read(self, visit: Visit) -> None:
        """Score a page, unless these very bytes have been scored before."""
        assert visit.lease is not None
        assert visit.fetch is not None
        row, record, response = visit.lease.page, visit.lease.record, visit.fetch.response
        scored = visit.is_revisit and row["relevance"] and record.code == self._code_digest
        page = self._page(visit)
        page.unread = bool(scored and record.body == xxh32_intdigest(response.body))
        if not page.unread:
            learn = not visit.is_revisit
            page.reading = await self._relevance.score_page(response, learn=learn)
            self._changed |= learn
            if self._population and page.reading and learn:
                moved = self._population.learn(visit.key, page.reading.score)
                self._regraded |= {key: as_grade(score) for key, score in moved.items()}
        grade = as_grade(page.reading.score) if page.reading else int(row["relevance"])
        page.barren = barren_after(int(row["barren"]), grade)

    async def read_links(self, links: list[tuple[Request, bool]], visit: Visit) -> None:
        """Have the model score links before they are graded. Each comes with whether it is new."""
        page, texts = self._page(visit), {}
        for request, new in links:
            kind = "new" if new else "known"
            is_wanted = (new or not page.unread) and request.url not in texts
            if is_wanted and page.link_chars[kind] < MOST_LINK_CHARS[kind]:
                texts[request.url] = link_text(request, self._reading(visit))
                page.link_chars[kind] += len(texts[request.url])
        page.links |= await self._relevance.prepare_links(texts)

    def grade_link(
        self, request: Request, key: int, parent: Visit | None, *, new: bool
    ) -> tuple[int, bool]:
        """Return the relevance of a link to an unfetched page, and whether to give it up.

        At the end of a barren branch, only a link whose own words are on the topic goes on.
        """
        if parent is None:
            return as_grade(1), False
        page = self._page(parent)
        if page.unread and not new:
            return 0, False
        reading = self._reading(parent)
        relevance = reading.score if reading else ON_TOPIC
        prepared = page.links.get(request.url, min(relevance, ON_TOPIC) if new else 0)
        own = self._relevance.score_link(request, reading, prepared)
        grade = as_grade(link_score(own, reading))
        at_end = new and page.barren >= self._patience
        strays = at_end and grade <= as_grade(link_score(ON_TOPIC, reading))
        if self._population:
            source = parent.key, relevance
            grade = as_grade(self._population.score(key, request.url, own, source, new=new))
        return grade, strays

    def barren(self, visit: Visit) -> int:
        return self._page(visit).barren

    def columns(self, visit: Visit) -> dict[str, int]:
        reading = self._page(visit).reading
        return {"relevance": as_grade(reading.score)} if reading else {}

    def report(self, report: Report, save: bool) -> None:
        report.regraded |= self._regraded
        self._regraded = {}
        if save and self._changed:
            mine, onto = self._relevance.save()
            report.merges.append(Merge(self._document, self._saved, mine, onto))
            self._saved, self._changed = mine, False
            if self._population:
                scorers = self._population.dump()
                merge = Merge(SCORERS, self._saved_scorers, scorers, partial(migrate, scorers))
                report.merges.append(merge)
                self._saved_scorers = scorers

    def _reading(self, visit: Visit) -> Reading | None:
        """Read an unchanged page after all, for its links."""
        page = self._page(visit)
        if page.unread and visit.fetch and visit.lease:
            score = as_relevance(int(visit.lease.page["relevance"]))
            page.unread = False
            page.reading = self._relevance.recall_page(visit.fetch.response, score)
        return page.reading

    def _page(self, visit: Visit) -> _Page:
        return self._pages.setdefault(visit, _Page())

    def _learn(self, url: str, response: Response) -> None:
        if response.status != 200:
            raise ValueError(f"it answered {response.status}")
        self._relevance.learn_example(url, response)
        self._changed = True
