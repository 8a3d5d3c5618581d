"""Follows a topic through the crawl: it scores pages and links, and gives up on barren branches."""

import logging
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.responsetypes import responsetypes
from xxhash import xxh3_64_hexdigest, xxh32_intdigest

from scrapy_fedfresh.crawl.visits import Visit
from scrapy_fedfresh.discovery.topic.relevance import Relevance, neutral_link
from scrapy_fedfresh.errors import SettingError
from scrapy_fedfresh.frontier.importance import as_grade, barren_after
from scrapy_fedfresh.settings import Config

logger = logging.getLogger(__name__)


class TopicFocus:
    """The rule for branches is that of fish search (De Bra and Post, 1994)."""

    def __init__(
        self, crawler: Crawler, config: Config, code_digest: int, stored: bytes | None
    ) -> None:
        self._crawler = crawler
        self._focus = focus = config.focus
        self._patience = config.policy.patience
        self._code_digest = code_digest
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
        self._relevance = Relevance(focus.keywords, stored)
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

    def read(self, visit: Visit, response: Response) -> None:
        """Score a page, unless these very bytes have been scored before."""
        assert visit.lease is not None
        page, memo = visit.lease.page, visit.lease.memo
        scored = visit.is_revisit and page["relevance"] and memo.code == self._code_digest
        visit.unread = bool(scored and memo.body == xxh32_intdigest(response.body))
        if not visit.unread:
            visit.reading = self._relevance.read(response, learn=not visit.is_revisit)
            self._changed |= not visit.is_revisit
        grade = as_grade(visit.reading.score) if visit.reading else int(page["relevance"])
        visit.barren = barren_after(int(page["barren"]), grade)

    def grade(self, request: Request, parent: Visit | None) -> int:
        """Return a link's relevance, as it is stored."""
        if parent is None:
            return as_grade(1)
        if parent.unread and parent.response:
            parent.unread = False
            parent.reading = self._relevance.read(parent.response, learn=False)
        return as_grade(self._relevance.link(request, parent.reading))

    def gives_up(self, grade: int, parent: Visit) -> bool:
        """At the end of a barren branch, only a link whose own words are on the topic goes on."""
        return parent.barren >= self._patience and grade <= as_grade(neutral_link(parent.reading))

    def unsaved(self) -> dict[str, Any]:
        changed, self._changed = self._changed, False
        return {"topic": self._relevance.dump()} if changed else {}

    def _learn(self, url: str, response: Response) -> None:
        if response.status != 200:
            raise ValueError(f"it answered {response.status}")
        self._relevance.learn_example(url, response)
        self._changed = True
