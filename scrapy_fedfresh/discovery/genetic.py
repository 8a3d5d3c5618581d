"""Evolves the way in which links are scored, against the relevance of the pages they lead to.

A scorer is a weighted mean of a link's clues, and its weights are its genes. Its fitness is the
relevance of the pages that it would have chosen first, among those fetched lately. So every fetch
tests the whole population, and none is spent on trying out a poor scorer. The fittest scorers
order the crawl, and the links that are still waiting are scored again after each generation.
"""

import re
from collections import deque
from dataclasses import dataclass

import numpy as np

from scrapy_fedfresh.discovery.recent import Recent, digest
from scrapy_fedfresh.discovery.topic.relevance import PARENT_SHARE
from scrapy_fedfresh.errors import reading
from scrapy_fedfresh.model.columns import Floats

_CLUES = 6
_SCORERS, _ELITE = 32, 4
_MUTATION = 0.5  # the spread of a gene's logarithm. More adapts sooner, and settles less.
_GENERATION_PAGES = 8
_REMEMBERED_PAGES = 256  # Fewer follow a changing site sooner, and are more easily misled.
_CHOSEN_SHARE = 0.25
_MOST_WAITING = 4096  # Each generation scores them all, on the event loop.
_LEAST_MOVE = 0.03  # A smaller change of score is not worth a write.
_STEM = re.compile(r"[\W_]*[^\W_]*")


@dataclass(slots=True)
class _Link:
    own: float  # the best score of its own words
    #: Its kin: the pages linked from its best parent, those in its folder, and those there
    #: whose names begin with the same word.
    families: tuple[int, int, int]
    best_parent: float
    parents_total: float = 0.0
    parents: int = 0
    score: float = 0.0


class Population:
    def __init__(self, seed: int, stored: list[list[float]] | None) -> None:
        self._random = np.random.default_rng(seed)
        self._genes = self._random.dirichlet(np.ones(_CLUES), _SCORERS)  # the fittest first
        self._genes[:_ELITE] = [1 - PARENT_SHARE, PARENT_SHARE, 0, 0, 0, 0]  # the topic order
        if stored is not None:
            with reading("population of link scorers"):
                self._genes = np.array(stored, float).reshape(_SCORERS, _CLUES)
                if not ((self._genes >= 0).all() and np.allclose(self._genes.sum(axis=1), 1)):
                    raise ValueError("its weights are impossible")
        self._weights = self._genes[:_ELITE].mean(axis=0)
        self._waiting: Recent[_Link] = Recent(_MOST_WAITING)
        self._families: Recent[tuple[float, int]] = Recent(4 * _MOST_WAITING)  # total, pages
        self._outcomes: deque[list[float]] = deque(maxlen=_REMEMBERED_PAGES)  # clues, relevance
        self._untested = 0

    def score(
        self, key: int, url: str, own: float, parent: tuple[int, float], *, new: bool
    ) -> float:
        """Score a link by its own words and by the key and relevance of the page that it is on.

        A page that was found elsewhere may have better links than this one, so it is not followed
        up: only those that were ``new`` here are.
        """
        parent_key, relevance = parent
        link = self._waiting.get(key) or _Link(own, (parent_key, *_places(url)), relevance)
        if relevance > link.best_parent:
            link.best_parent, link.families = relevance, (parent_key, *link.families[1:])
        link.own = max(link.own, own)
        link.parents_total += relevance
        link.parents += 1
        if new:
            self._waiting[key] = link
        score = float(self._weights @ self._clues(link))
        link.score = max(link.score, score)
        return score

    def learn(self, key: int, relevance: float) -> dict[int, float]:
        """Take in a page's first fetch. Return the waiting links whose scores have moved."""
        if (link := self._waiting.pop(key, None)) is None:
            return {}
        self._outcomes.append([*self._clues(link), relevance])
        for family in link.families:
            total, pages = self._families.get(family, (0.0, 0))
            self._families[family] = total + relevance, pages + 1
        self._untested += 1
        if self._untested < _GENERATION_PAGES:
            return {}
        self._untested = 0
        self._breed()
        return self._score_again()

    def dump(self) -> list[list[float]]:
        return [genes.tolist() for genes in self._genes]

    def _clues(self, link: _Link) -> list[float]:
        kin = (self._families.get(family, (0.0, 0)) for family in link.families)
        # The link's own words count as one page of each family, which may have no other yet.
        means = [(total + link.own) / (pages + 1) for total, pages in kin]
        return [link.own, link.best_parent, link.parents_total / link.parents, *means]

    def _fitness(self) -> Floats:
        outcomes = np.array(self._outcomes)
        choices = np.argsort(-self._genes @ outcomes[:, :-1].T, axis=1, kind="stable")
        # Later choices count for less and less, which gives fewer ties than a cut would.
        worth = np.exp(-np.arange(len(outcomes)) / (_CHOSEN_SHARE * len(outcomes)))
        return np.asarray(outcomes[choices, -1] @ worth)

    def _breed(self) -> None:
        """Keep the elite, and replace the rest by tournament, blending and mutation."""
        ranked = self._genes[np.argsort(-self._fitness(), kind="stable")]
        shape = (_SCORERS - _ELITE, _CLUES)
        mothers, fathers = ranked[self._random.integers(_SCORERS, size=(2, 2, shape[0])).min(0)]
        children = mothers + self._random.random(shape) * (fathers - mothers)
        # The small addition lets a gene come back from zero.
        children = (children + 0.01) * self._random.lognormal(0, _MUTATION, shape)
        self._genes = np.vstack([ranked[:_ELITE], children / children.sum(axis=1, keepdims=True)])
        self._weights = ranked[:_ELITE].mean(axis=0)

    def _score_again(self) -> dict[int, float]:
        moved = {}
        for key, link in self._waiting.items():
            score = float(self._weights @ self._clues(link))
            if abs(score - link.score) >= _LEAST_MOVE:
                moved[key] = link.score = score
        return moved


def migrate(mine: list[list[float]], theirs: list[list[float]]) -> list[list[float]]:
    """Join two workers' populations: the elite of each, and then as many others as fit."""
    return [genes for pair in zip(mine, theirs, strict=False) for genes in pair][:_SCORERS]


def _places(url: str) -> tuple[int, int]:
    folder, _, name = url.partition("?")[0].rstrip("/").rpartition("/")
    return digest(folder), digest(f"{folder}/{_STEM.findall(name)[0]}")
