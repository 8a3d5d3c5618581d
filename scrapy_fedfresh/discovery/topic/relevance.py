"""How far pages and links are on the user's topic, given by keywords, example pages or both."""

import math
import zlib
from collections.abc import Callable, Sequence
from itertools import compress
from urllib.parse import unquote

import msgspec
import numpy as np
from scrapy import Request
from scrapy.http import Response

from scrapy_fedfresh.discovery.topic.boilerplate import Boilerplate
from scrapy_fedfresh.discovery.topic.classifier import Topic
from scrapy_fedfresh.discovery.topic.page_text import MAX_ANCHOR_CHARS, Reading, Wording, wording_of
from scrapy_fedfresh.discovery.topic.words import Ids, Keywords, ids_of, words_of
from scrapy_fedfresh.errors import reading, require_format
from scrapy_fedfresh.frontier.importance import ON_TOPIC
from scrapy_fedfresh.graph.pages import host_id, host_name

__all__ = ["PARENT_SHARE", "Reading", "Relevance", "link_score", "link_text"]

PARENT_SHARE = 0.35  # of a link's score; the rest is that of its own words

_FORMAT = 1
_MAX_WORDS = (30, 600, 300)  # of the title, the prose and the listing
_CHARS_PER_WORD = 10
_MAX_URL_CHARS = 300

# Keywords are counted in mentions: one in a short text is enough.
_WORDS_PER_MENTION = 300
_ENOUGH_MENTIONS = 0.7
_TITLE_MENTIONS = 3.0
_LINK_MENTIONS = 0.3
_NO_MENTION = 0.05
_SURE_MENTIONS = 1.0  # A page with as many teaches the classifier.
_KEYWORD_PAGE_WEIGHT = 0.25  # against an example's 1

# Words are far from independent, so the classifier's mean evidence is scaled, not summed.
_PAGE_GAIN = 8.0
# Without examples, it overrules the keywords only with some background and a clear lead.
_MIN_REJECTED_PAGES = 3
_UNVOUCHED_ODDS = 0.3

_LINK_GAIN = 1.5
_LINK_BIAS = -1.0
_KEYWORD_SHARE = 0.5

# Links take most of a model's time, which goes with the length of their texts.
_MAX_LINK_CHARS = 80
_TELLING_WORDS = 3
_URL_WORDS = 6


class _Stored(msgspec.Struct):
    format: int
    keywords: list[str]
    examples: list[str]
    topic: bytes
    boilerplate: list[tuple[int, int, bytes]]


class Relevance:
    """Raises ``ValueError`` for a keyword without a letter or digit."""

    def __init__(self, keywords: Sequence[str], stored: bytes | None) -> None:
        #: The names of the example pages learned so far.
        self.examples: set[str] = set()
        self._given, self._keywords = keywords, Keywords(keywords)
        self._is_restored = False
        self._topic = Topic()
        self._unsaved = Topic()  # crawled pages only, since every worker has the examples
        self._boilerplate = Boilerplate()
        if stored is not None:
            self._restore(stored)

    def learn_example(self, name: str, response: Response) -> None:
        """Learn a page that is on the topic, unless it is known by that name or is not text."""
        wording = None if name in self.examples else wording_of(response)
        if wording is not None:
            self._topic.teach(self._own_words(response.url, wording, learn=False)[1])
            self.examples.add(name)

    def read(self, response: Response, *, learn: bool) -> Reading | None:
        """Score a page, or return None if it is not text. ``learn`` is for its first fetch."""
        wording = wording_of(response)
        if wording is None:
            return None
        passages, ids = self._own_words(response.url, wording, learn=learn)
        mentions = self._mentions(response.url, *passages)
        odds = math.log((mentions + _NO_MENTION) / (_ENOUGH_MENTIONS + _NO_MENTION))
        if len(ids) and self._topic.is_ready(0 if self.examples else _MIN_REJECTED_PAGES):
            lead = self._topic.lead(ids)
            if learn and odds < 0:
                self._topic.calibrate(lead)
            odds = max(odds, _PAGE_GAIN * lead - (0 if self.examples else _UNVOUCHED_ODDS))
        for topic in (self._topic, self._unsaved) if learn else ():
            topic.observe(ids, accepted=odds >= 0)
            if mentions >= _SURE_MENTIONS:
                topic.teach(ids, _KEYWORD_PAGE_WEIGHT)
        return Reading(_chance(odds), wording.base_url, wording.anchors)

    def link_words(self, request: Request, parent: Reading | None) -> float:
        """How far a link's text and URL are on the topic, from 0 to 1."""
        words = words_of(_anchor(request, parent)) + _url_words(request.url)
        own = _chance(_LINK_GAIN * self._topic.evidence(ids_of(words)) + _LINK_BIAS)
        if self._keywords.phrases:
            own += _KEYWORD_SHARE * (bool(self._keywords.count(words)) - own)
        return own

    def dump(self) -> bytes:
        parts = sorted(self.examples), self._topic.dump(), self._boilerplate.dump()
        stored = _Stored(_FORMAT, self._keywords.phrases, *parts)
        return zlib.compress(msgspec.msgpack.encode(stored), 1)

    def save(self) -> tuple[bytes, Callable[[bytes], bytes]]:
        """Return a dump, and what adds the pages since the last one to another worker's dump."""
        mine, unsaved, self._unsaved = self.dump(), self._unsaved, Topic()

        def onto(stored: bytes) -> bytes:
            own, merged = Relevance(self._given, mine), Relevance(self._given, stored)
            if not merged._is_restored or merged.examples != own.examples:  # it is another topic
                return mine
            merged._topic.absorb(unsaved, bar_of=own._topic)
            merged._boilerplate.absorb(own._boilerplate)
            return merged.dump()

        return mine, onto

    def _restore(self, data: bytes) -> None:
        with reading("topic"):
            state = msgspec.msgpack.decode(zlib.decompress(data))
            require_format("The stored topic", state["format"], _FORMAT)
            stored = msgspec.convert(state, _Stored)
            if stored.keywords == self._keywords.phrases:
                self._topic.restore(stored.topic)
                self._boilerplate.restore(stored.boilerplate)
                self.examples.update(stored.examples)
                self._is_restored = True

    def _own_words(self, url: str, wording: Wording, *, learn: bool) -> tuple[list[list[str]], Ids]:
        """The title, prose and listing less the site's boilerplate, and the ids to classify."""
        host = host_id(host_name(url))
        texts = (wording.title, wording.prose, wording.listing)
        passages = [
            words_of(text[: limit * _CHARS_PER_WORD])[:limit]
            for text, limit in zip(texts, _MAX_WORDS, strict=True)
        ]
        ids = [ids_of(words) for words in passages]
        if learn and wording.is_html:
            self._boilerplate.learn(host, ids)
        for at, words in enumerate(passages):
            own = self._boilerplate.own(host, at, ids[at])
            passages[at], ids[at] = list(compress(words, own.tolist())), ids[at][own]
        # Links say what a page is about only where it has little else to say.
        if len(passages[2]) <= len(passages[1]):
            passages[2], ids[2] = [], ids[2][:0]
        return passages, np.concatenate(ids)

    def _mentions(self, url: str, title: list[str], prose: list[str], listing: list[str]) -> float:
        count = self._keywords.count
        in_text = count(prose) + _LINK_MENTIONS * count(listing)
        return (
            in_text / max(1, (len(prose) + len(listing)) / _WORDS_PER_MENTION)
            + _TITLE_MENTIONS * bool(count(title))
            + _LINK_MENTIONS * bool(count(_url_words(url)))
        )


def link_score(own: float, parent: Reading | None) -> float:
    """Join the score of a link's own words with that of the page that it is on."""
    return own + PARENT_SHARE * ((parent.score if parent else ON_TOPIC) - own)


def link_text(request: Request, parent: Reading | None) -> str:
    """What a link is called, for a model. The last words of its URL make up for a short name."""
    words = _anchor(request, parent).split()
    if len(words) < _TELLING_WORDS:
        words += _url_words(request.url)[-_URL_WORDS:]
    return " ".join(words)[:_MAX_LINK_CHARS]


def _anchor(request: Request, parent: Reading | None) -> str:
    text = request.meta.get("link_text")
    text = text[:MAX_ANCHOR_CHARS] if isinstance(text, str) else ""
    anchor = parent.anchor(request.url) if parent else ""
    return anchor if text in anchor else f"{text} {anchor}"


def _url_words(url: str) -> list[str]:
    """The words of the path and query. The host's would be the same for every page."""
    rest = url.partition("#")[0].partition("://")[2].partition("/")[2]
    return words_of(unquote(rest[:_MAX_URL_CHARS]))


def _chance(log_odds: float) -> float:
    return 0.5 + math.tanh(log_odds / 2) / 2
