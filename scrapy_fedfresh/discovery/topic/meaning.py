"""How far pages and links are on the user's topic, as a sentence-embedding model sees it.

A cosine means little by itself: what is unrelated scores 0 with one model and 0.7 with another.
So a text is measured against sentences on assorted subjects. Its lead is the number of standard
deviations by which it is closer to the topic than they are.
"""

from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np
from cachetools import LRUCache
from msgspec import Struct, field
from numpy.typing import NDArray
from scrapy.http import Response
from scrapy.utils.asyncio import run_in_thread
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import DeferredLock

from scrapy_fedfresh.discovery.recent import digest
from scrapy_fedfresh.discovery.topic.boilerplate import Boilerplate
from scrapy_fedfresh.discovery.topic.page_text import Reading, Wording, wording_of
from scrapy_fedfresh.discovery.topic.words import ids_of
from scrapy_fedfresh.embeddings import Embedder
from scrapy_fedfresh.errors import reading
from scrapy_fedfresh.graph.pages import host_id, host_name

_ENOUGH_LEAD = 3.0  # which chance seldom gives. A higher bar drops more branches, rightly or not.
_LEAD_SCALE = 6.0  # Wide enough that pages well over the bar still rank among themselves.
# The model's time goes with the length of its input, so only this much of a page is embedded.
_PASSAGES, _PASSAGE_CHARS = 2, 500
_MAX_CHARS = (200, 6000, 3000)  # of the title, the prose and the listing, with their boilerplate
_MOST_REMEMBERED = 50_000

_ASSORTED = (
    "The striker scored twice in the second half of the cup final.",
    "Stir the flour into melted butter and bake for twenty minutes.",
    "Parliament votes on the budget after a long debate",
    "Cheap flights and hotels for a weekend by the sea",
    "Symptoms include fever, a dry cough and aching joints.",
    "Shares fell as the central bank raised interest rates.",
    "How to install the printer driver on a laptop",
    "The orchestra opens its season with a violin concerto.",
    "Women's leather boots, free delivery on all orders",
    "The tenant must give one month's notice in writing.",
    "Prune roses in late winter, before the buds open.",
    "The empire collapsed after a century of civil war.",
    "Astronomers observe a distant galaxy",
    "Replacing the brake pads on a used car",
    "Applications for the autumn term close in March.",
    "Whales migrate thousands of miles to breed.",
    "A review of the director's latest thriller",
    "Heavy rain and strong winds are expected tonight.",
    "We are hiring a sales manager for our regional office.",
    "Three-bedroom house with a garage",
    "The monks gather for prayer at dawn.",
    "Every prime above two is an odd number.",
    "Helping your toddler sleep through the night",
    "Contact us",
)


class StoredMeaning(Struct):
    """The passages of each example page, and each host's boilerplate."""

    examples: dict[str, list[str]] = field(default_factory=dict)
    boilerplate: list[tuple[int, int, bytes]] = field(default_factory=list)


class Meaning:
    """The topic is each of ``sentences``, and the mean of the example pages.

    The model works in a thread, on one page at a time. The rest belongs to the event loop.
    """

    def __init__(
        self, embedder: Embedder, sentences: Sequence[str], stored: StoredMeaning | None
    ) -> None:
        stored = stored or StoredMeaning()
        #: Each example page's passages, by its name. Text, unlike vectors, suits any model.
        self.examples = dict(stored.examples)
        self._embedder, self._sentences = embedder, sentences
        self._boilerplate = _boilerplate_of(stored)
        self._scale: _Scale | None = None
        self._turn = DeferredLock()

    def learn_example(self, name: str, response: Response) -> None:
        """Learn a page that is on the topic, unless it is known by that name or has no text."""
        wording = None if name in self.examples else wording_of(response)
        if wording and (passages := self._passages(response.url, wording, learn=False)):
            self.examples[name], self._scale = passages, None

    async def read(self, response: Response, *, learn: bool) -> Reading | None:
        """Score a page by its best passage, or return None if it is not text."""
        wording = wording_of(response)
        if wording is None:
            return None
        scores = await self.scores(self._passages(response.url, wording, learn=learn))
        return Reading(max(scores, default=0), wording.base_url, wording.anchors)

    async def scores(self, texts: Sequence[str]) -> list[float]:
        """How far each text is on the topic, from 0 to 1."""
        if not texts or not (self._sentences or self.examples):
            return [0.0] * len(texts)
        # Waiting in threads instead would fill the pool, which the store and DNS need too.
        await maybe_deferred_to_future(self._turn.acquire())
        try:
            scale = self._scale
            if scale is None:
                examples = [text for passages in self.examples.values() for text in passages]
                known = len(self.examples)
                scale = await run_in_thread(_Scale, self._embedder, self._sentences, examples)
                self._scale = scale if known == len(self.examples) else None
            return await run_in_thread(scale.scores, texts)
        finally:
            self._turn.release()

    def save(self) -> tuple[StoredMeaning, Callable[[StoredMeaning], StoredMeaning]]:
        """Return a dump, and what adds it to another worker's dump."""
        mine = StoredMeaning(dict(self.examples), self._boilerplate.dump())

        def onto(stored: StoredMeaning) -> StoredMeaning:
            merged = _boilerplate_of(stored)
            merged.absorb(_boilerplate_of(mine))
            return StoredMeaning(mine.examples, merged.dump())

        return mine, onto

    def _passages(self, url: str, wording: Wording, *, learn: bool) -> list[str]:
        """The beginning of the page's own text, less the site's boilerplate."""
        host = host_id(host_name(url))
        texts = (wording.title, wording.prose, wording.listing)
        parts = [
            text[:limit].encode(errors="replace").decode().split()
            for text, limit in zip(texts, _MAX_CHARS, strict=True)
        ]
        ids = [ids_of(words) for words in parts]
        if learn and wording.is_html:
            self._boilerplate.learn(host, ids)
        title, prose, listing = (
            " ".join(compress(words, self._boilerplate.own(host, at, ids[at])))
            for at, words in enumerate(parts)
        )
        # Links say what a page is about only where it has little else to say.
        text = f"{title} {prose} {listing if len(listing) > len(prose) else ''}".strip()
        starts = range(0, len(text), _PASSAGE_CHARS)[:_PASSAGES]
        return [text[start : start + _PASSAGE_CHARS] for start in starts]


class _Scale:
    """Scores texts for one topic, and remembers the latest scores."""

    def __init__(self, embedder: Embedder, sentences: Sequence[str], examples: list[str]) -> None:
        self._embedder = embedder
        self._targets = embedder.embed(sentences)
        if examples:
            centre = embedder.embed(examples).mean(axis=0)
            self._targets = np.vstack([self._targets, centre / np.linalg.norm(centre)])
        assorted = embedder.embed(_ASSORTED)
        # The median, since one or two of them may happen to be on the topic.
        self._usual = np.median(assorted @ self._targets.T, axis=0)
        pairs = (assorted @ assorted.T)[np.triu_indices(len(assorted), 1)]
        self._deviation = max(float(pairs.std()), 1e-6)
        self._known: LRUCache[int, float] = LRUCache(_MOST_REMEMBERED)

    def scores(self, texts: Sequence[str]) -> list[float]:
        found = {text: self._known.get(digest(text)) for text in texts}
        new = [text for text, score in found.items() if score is None]
        for text, score in zip(new, self._judge(new).tolist(), strict=True):
            found[text] = self._known[digest(text)] = score
        return [found[text] or 0.0 for text in texts]

    def _judge(self, texts: list[str]) -> NDArray[np.float32]:
        cosines = self._embedder.embed(texts) @ self._targets.T
        leads = (cosines - self._usual).max(axis=1) / self._deviation
        return np.asarray(0.5 + np.tanh((leads - _ENOUGH_LEAD) / _LEAD_SCALE) / 2)


def _boilerplate_of(stored: StoredMeaning) -> Boilerplate:
    boilerplate = Boilerplate()
    with reading("topic"):
        boilerplate.restore(stored.boilerplate)
    return boilerplate
