"""A naive Bayes classifier for one topic, over the distinct words of a text."""

import numpy as np

from scrapy_fedfresh.discovery.topic.words import Ids, brevity

BUCKETS = 2**16  # Words are hashed into these, which bounds the vocabulary.

_KNOWN, _ACCEPTED, _REJECTED = range(3)
_TOTALS = 7  # numbers stored before the counts
_MAX_PAGES = 2000.0  # Counts are halved here, so that they follow a site that changes.

_TOPICAL_SHARE = 0.25  # of an on-topic page's words; the others are like any page's
# A word's frequency by its brevity, before any page is seen. Short words are the common ones
# in most languages (Zipf), which spares a list of stop words for each.
_PRIOR = np.array([0.0005, 0.001, 0.005, 0.03])
_PRIOR_PAGES = 4.0
_RAREST = 0.02
# Accepted pages count as background too, or a site's everyday words would pass for topical and
# have every page accepted. They count little, since a site may be all on the topic.
_DOUBT = 0.25
_DOUBTED_PAGES = 10.0
_UBIQUITY = 4
_WEIGHT = np.array([1, 1, 1, 0.3])  # by brevity
_NEUTRAL_WORDS = 2.0  # added to every text, so that one odd word does not decide

# The evidence that a page needs starts low, and settles a margin above that of rejected pages.
_FIRST_BAR = -0.12
_HIGHEST_BAR = -0.01
_MARGIN = 0.04
_PACE = 0.03
_ACCEPTED_PACE = 0.02


class Topic:
    """Counts the pages that hold each word: those known to be on the topic, and those judged.

    Its own verdicts shape the background only, so the topic cannot drift.
    """

    def __init__(self) -> None:
        self._counts = np.zeros((3, BUCKETS), np.float32)
        self._pages = [0.0, 0.0, 0.0]
        self._words = [0.0, 0.0, 0.0]
        self._bar = _FIRST_BAR

    def is_ready(self, least_rejected: int) -> bool:
        """Whether it knows a page on the topic, and has rejected that many others."""
        return self._pages[_KNOWN] > 0 and self._pages[_REJECTED] >= least_rejected

    def teach(self, ids: Ids, weight: float = 1.0) -> None:
        """Count a page that is known to be on the topic."""
        self._add(_KNOWN, ids, weight)

    def observe(self, ids: Ids, *, accepted: bool) -> None:
        """Count a crawled page."""
        self._add(_ACCEPTED if accepted else _REJECTED, ids, 1.0)

    def lead(self, ids: Ids) -> float:
        """By how much a page's evidence exceeds what it needs to be on the topic."""
        return self.evidence(ids) - self._bar

    def calibrate(self, lead: float) -> None:
        """Move the bar by the lead of a page that is not known to be on the topic."""
        pace = _PACE if lead < 0 else _ACCEPTED_PACE
        self._bar = min(self._bar + pace * (min(lead, _MARGIN) + _MARGIN), _HIGHEST_BAR)

    def evidence(self, ids: Ids) -> float:
        """The mean over distinct words of log P(word | topic) / P(word | background)."""
        n_known, n_accepted, n_rejected = self._pages
        if not n_known or not len(ids):
            return 0.0
        ids = np.unique(ids)
        known, accepted, rejected = self._counts.take(_buckets(ids), axis=1)
        size = self._words[_KNOWN] / n_known
        doubt = min(_DOUBT, _DOUBTED_PAGES / max(n_accepted, 1))
        n_other = n_rejected + doubt * n_accepted + _PRIOR_PAGES
        prior = -_PRIOR_PAGES * np.expm1(-size * _PRIOR)
        other = (rejected + doubt * accepted + prior[brevity(ids)]) / n_other
        # Long pages hold more of every word.
        other_words = self._words[_REJECTED] + doubt * self._words[_ACCEPTED] + _PRIOR_PAGES * size
        ratios = known / np.maximum(other, _RAREST) * (other_words / n_other / self._words[_KNOWN])
        # A word on all pages but one is the site's stock wording, and must not dilute the rest.
        share = (accepted + rejected) / max(n_accepted + n_rejected - 1, 2)
        weights = (1 - np.minimum(share, 1) ** _UBIQUITY) * _WEIGHT[brevity(ids)]
        logs = np.log(1 - _TOPICAL_SHARE + _TOPICAL_SHARE * ratios)
        return float(logs @ weights / (weights.sum() + _NEUTRAL_WORDS))

    def absorb(self, other: "Topic", bar_of: "Topic") -> None:
        """Count another's pages too, and take over a bar."""
        self._bar = bar_of._bar
        self._counts += other._counts
        for kind in _KNOWN, _ACCEPTED, _REJECTED:
            self._pages[kind] += other._pages[kind]
            self._words[kind] += other._words[kind]
            self._fade(kind)

    def dump(self) -> bytes:
        totals = [self._bar, *self._pages, *self._words]
        return np.concatenate([totals, self._counts.ravel()], dtype="<f4").tobytes()

    def restore(self, data: bytes) -> None:
        values = np.frombuffer(data, "<f4").astype(np.float32)
        if len(values) != _TOTALS + self._counts.size or not np.isfinite(values).all():
            raise ValueError("the word counts are malformed")
        pages, words = values[1:_TOTALS].reshape(2, 3)
        if (values[1:] < 0).any() or (pages > words).any():
            raise ValueError("the word counts are impossible")
        self._bar, self._pages, self._words = float(values[0]), pages.tolist(), words.tolist()
        self._counts = values[_TOTALS:].reshape(3, BUCKETS)

    def _add(self, kind: int, ids: Ids, weight: float) -> None:
        if not len(ids):
            return
        buckets = np.unique(_buckets(ids))
        self._counts[kind, buckets] += weight
        self._pages[kind] += weight
        self._words[kind] += weight * len(buckets)
        self._fade(kind)

    def _fade(self, kind: int) -> None:
        while self._pages[kind] >= _MAX_PAGES:
            self._counts[kind] /= 2
            self._pages[kind] /= 2
            self._words[kind] /= 2


def _buckets(ids: Ids) -> Ids:
    return ids >> np.uint32(16)
