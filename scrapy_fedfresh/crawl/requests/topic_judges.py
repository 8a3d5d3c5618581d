"""The two ways to judge a topic, behind one interface: by its words, or with a model.

Words are judged at once. A model is slow and works in a thread, so it gets a page's links
together, before they are graded, and never sees a page twice.
"""

from scrapy import Request
from scrapy.http import Response

from scrapy_fedfresh.discovery.topic.meaning import Meaning
from scrapy_fedfresh.discovery.topic.page_text import Reading, Wording, wording_of
from scrapy_fedfresh.discovery.topic.relevance import Relevance


class ByWords(Relevance):
    async def score_page(self, response: Response, *, learn: bool) -> Reading | None:
        return self.read(response, learn=learn)

    def recall_page(self, response: Response, stored_score: float) -> Reading | None:
        """Read a page that has been scored before, for the sake of its links."""
        return self.read(response, learn=False)

    async def prepare_links(self, texts: dict[str, str]) -> dict[str, float]:
        """Return, by URL, the scores that must be worked out ahead."""
        return {}

    def score_link(self, request: Request, parent: Reading | None, prepared: float) -> float:
        return self.link_words(request, parent)


class ByMeaning(Meaning):
    score_page = Meaning.read

    def recall_page(self, response: Response, stored_score: float) -> Reading | None:
        wording = wording_of(response) or Wording()
        return Reading(stored_score, wording.base_url, wording.anchors)

    async def prepare_links(self, texts: dict[str, str]) -> dict[str, float]:
        return dict(zip(texts, await self.scores([*texts.values()]), strict=True))

    def score_link(self, request: Request, parent: Reading | None, prepared: float) -> float:
        return prepared


Judge = ByWords | ByMeaning
