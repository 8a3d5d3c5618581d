"""Decides what to ask a form next. It knows no Scrapy and no HTML.

The form's options come first, and then words from the results, which `vocabulary` chooses.
"""

import heapq
from collections.abc import Iterable, Iterator, Mapping
from itertools import cycle, islice, product

from msgspec import Struct

from scrapy_fedfresh.spiders.forms.vocabulary import Vocabulary

#: A streak of queries finds too little if it adds no more than this share to the known pages.
#: A lower one reaches further into a large site, with ever more queries for each page.
MIN_GROWTH = 0.002
#: A streak is at least this share of the words asked, so that bad luck does not end a long search.
MIN_STREAK = 1 / 4
#: Until something is found, words are guesses from the start page, and get this much more patience.
FIRST_FIND_FACTOR = 4


class Query(Struct, frozen=True, array_like=True):
    word: str = ""
    options: tuple[tuple[str, str], ...] = ()


class History(Struct):
    """What one run leaves to the next about a form."""

    #: Queries that cover the known pages, each with its results.
    cover: list[tuple[Query, list[str]]] = []
    #: Each query that was read to its end, with its number of results. The oldest is first.
    answered: list[tuple[Query, int]] = []
    #: The queries that the end of the run interrupted.
    unfinished: list[Query] = []
    words: dict[str, int] = {}
    is_explored: bool = False
    #: The first exploration was cut short while it made headway, so the next run goes on with it.
    resumes: bool = False


class Planner:
    """Hands out queries, and is told what they found.

    A run opens with the queries that cover what is known. Once all are finished, further ones are
    handed out one by one, since each depends on the answers so far.
    """

    def __init__(
        self,
        history: History,
        options: Mapping[str, list[str]],
        *,
        takes_words: bool,
        patience: int,
        probes: int,
    ) -> None:
        self._history, self._options, self._takes_words = history, options, takes_words
        self._patience, self._probes = patience, probes
        self._results = {query: set(urls) for query, urls in history.cover}
        self._answered = dict(history.answered)
        self._known = set[str]().union(*self._results.values())
        self._last_gain = 0
        self._is_explored = history.is_explored
        self._has_advanced = False
        self._plan = self._explore()
        self.opening = [*history.unfinished, *([] if history.resumes else self._results)]
        self._open: dict[Query, set[str]] = {query: set() for query in self.opening}
        self._asked = set(self._open)
        self.vocabulary = Vocabulary(
            history.words, (q.word for q in [*self._answered, *self._open])
        )

    def next_query(self) -> Query | None:
        """Return None while a query is open, or nothing is worth asking."""
        if self._open or (query := next(self._plan, None)) is None:
            return None
        self._open[query] = set()
        self._asked.add(query)
        return query

    def add_results(self, query: Query, urls: Iterable[str]) -> bool:
        """Note one page of results, and say whether it had any that earlier pages lacked."""
        results = self._open.get(query, set())
        before = len(results)
        results.update(urls)
        return len(results) > before

    def finish(self, query: Query, *, failed: bool = False) -> None:
        if (results := self._open.pop(query, None)) is None:
            return
        self._last_gain = len(results - self._known)
        self._known |= results
        if failed:
            self._results.setdefault(query, set()).update(results)
            return
        self._results[query] = results
        self._has_advanced |= self._answered.pop(query, None) is None
        self._answered[query] = len(results)

    def history(self) -> History:
        cover = smallest_cover(self._results)
        return History(
            cover=[(query, sorted(self._results[query])) for query in cover],
            answered=list(self._answered.items()),
            unfinished=list(self._open),
            words=self.vocabulary.worth_keeping(),
            is_explored=self._is_explored,
            resumes=self._has_advanced and not self._is_explored,
        )

    def _explore(self) -> Iterator[Query | None]:
        """Each query is finished before this is resumed. None is a wait for more words."""
        is_later_run = self._history.is_explored
        patience = self._probes if is_later_run else self._patience
        if is_later_run:
            # What had nothing of its own before may have it now, so old queries take turns.
            resting = (query for query in self._answered if query not in self._asked)
            yield from list(islice(resting, self._probes))
        if self._is_new(Query()):
            yield Query()
        yield from self._ask_options(patience)
        if self._takes_words:
            yield from self._ask_words(patience)
        self._is_explored = bool(self._known)

    def _ask_options(self, patience: int) -> Iterator[Query]:
        """Ask each field's options, alone and added to the queries that may have hidden results."""
        queries = [Query()]
        for name, values in self._options.items():
            most = max(self._answered.values(), default=0)
            parents = [
                query
                for query in queries
                if not query.options or "" not in values or self._answered.get(query) == most
            ]
            misses = 0
            for parent, value in product(parents, filter(None, values)):
                query = Query(options=(*parent.options, (name, value)))
                queries.append(query)
                if self._is_new(query):
                    yield query
                    misses = 0 if self._last_gain else misses + 1
                if misses >= patience:
                    break

    def _ask_words(self, patience: int) -> Iterator[Query | None]:
        gains: list[int] = []
        settings = cycle(self._forced_options())
        while not self._finds_too_little(gains, patience):
            if word := self.vocabulary.take(self._cap()):
                yield Query(word, next(settings))
                gains.append(self._last_gain)
                self.vocabulary.reward(self._last_gain)
            else:
                # Pages that are still on their way may bring more words.
                self._is_explored = bool(self._known)
                yield None

    def _cap(self) -> int | None:
        """Where the two longest answers are equally long, the site shows no more than that."""
        longest = heapq.nlargest(2, self._answered.values())
        return longest[0] if len(longest) == 2 and longest[0] == longest[1] > 1 else None

    def _forced_options(self) -> list[tuple[tuple[str, str], ...]]:
        """If the form needs both a word and a choice, words take the choices in turn."""
        if any(count for query, count in self._answered.items() if not query.word):
            return [()]
        forced = [(name, values) for name, values in self._options.items() if "" not in values]
        return [((name, value),) for name, values in forced for value in values] or [()]

    def _finds_too_little(self, gains: list[int], patience: int) -> bool:
        streak = patience if self._known else patience * FIRST_FIND_FACTOR
        streak = max(streak, int(MIN_STREAK * len(gains)))
        return len(gains) >= streak and sum(gains[-streak:]) <= MIN_GROWTH * len(self._known)

    def _is_new(self, query: Query) -> bool:
        return query not in self._asked and query not in self._answered


def smallest_cover(results: Mapping[Query, set[str]]) -> list[Query]:
    """Choose few queries that give all the results, by greedy set cover. Earlier ones win ties."""
    heap = [(-len(urls), order, query) for order, (query, urls) in enumerate(results.items())]
    heapq.heapify(heap)
    cover, covered = [], set[str]()
    while heap:
        promised, order, query = heapq.heappop(heap)
        gain = len(results[query] - covered)
        if gain and gain == -promised:
            cover.append(query)
            covered |= results[query]
        elif gain:
            heapq.heappush(heap, (-gain, order, query))
    return cover
