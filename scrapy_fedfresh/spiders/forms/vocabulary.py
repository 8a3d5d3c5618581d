"""Counts the words of the pages found, and chooses the one that promises most new pages.

A word that many known pages hold is likely to be in many unknown ones (Ntoulas, Zerfos and Cho's
adaptive policy). But where a site caps its results, a word with more matches than the cap wastes
them on known pages, and a site may ignore its commonest words. So words are put in bands by their
counts, and each band's promise is a guess that is corrected by what its words have lately found.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping

from scrapy_fedfresh.spiders.forms.words import words

#: The best count, as a share of the cap. A lower one leaves room for more unknown pages among the
#: results, but fewer of them have the word.
BEST_FILL = 0.8
#: The guess for a word above that count, against 1 for a word at it.
OVERFULL_GUESS = 0.5
#: A guess weighs as much as this many queries. More makes a band slower to be dropped.
GUESS_WEIGHT = 2
#: What a query's outcome still weighs after each later one. Less forgives a band sooner.
DECAY = 0.9
#: What is left of a band's gains after a miss, so that early luck does not keep it in favour.
MISS_FACTOR = 0.7
#: How many words a later run starts with. Its results and pages add the others.
WORDS_KEPT = 2000


class Vocabulary:
    def __init__(self, earlier: Mapping[str, int], asked: Iterable[str]) -> None:
        self._counts = Counter[str]()
        self._hints = dict(earlier)
        self._asked = set(asked)
        self._seen_texts: set[int] = set()
        self._entry_words: dict[str, set[str]] = {}
        self._pages: set[str] = set()
        self._band = 0
        self._gains = defaultdict[int, float](float)
        self._tries = defaultdict[int, float](float)
        self._recent_gains = deque([1], maxlen=9)

    def hint(self, guesses: Iterable[str]) -> None:
        """Take words to start from, best first."""
        self._hints |= {word: 1 for word in guesses if word not in self._hints}

    def ignore(self, texts: Iterable[str]) -> None:
        self._seen_texts.update(map(hash, texts))

    def learn_entry(self, url: str, texts: Iterable[str]) -> None:
        """Count the words of a page's entry among results, until the page itself comes."""
        if url not in self._pages:
            self._count(texts, self._entry_words.setdefault(url, set()))

    def learn_page(self, url: str, texts: Iterable[str]) -> None:
        if url not in self._pages:
            self._pages.add(url)
            self._count(texts, self._entry_words.pop(url, set()))

    def take(self, cap: int | None) -> str | None:
        """Return the most promising word that has not been asked, if there is any."""
        counts = self._unasked()
        if not counts:
            return None
        best_count = BEST_FILL * cap if cap else max(counts.values())
        commonest: dict[int, str] = {}
        for word, count in counts.most_common():
            band = math.floor(math.log2(count / best_count)) if cap else count.bit_length()
            commonest.setdefault(band, word)

        def promise(band: int) -> float:
            fill = counts[commonest[band]] / best_count
            usual_gain = (sum(self._recent_gains) + 1) / len(self._recent_gains)
            guess = usual_gain * (fill if fill <= 1 else OVERFULL_GUESS)
            return (self._gains[band] + GUESS_WEIGHT * guess) / (self._tries[band] + GUESS_WEIGHT)

        self._band = max(commonest, key=promise)
        self._asked.add(commonest[self._band])
        return commonest[self._band]

    def reward(self, gain: int) -> None:
        """Note how many new pages the word that was last taken has found."""
        for band in self._tries:
            self._gains[band] *= DECAY
            self._tries[band] *= DECAY
        self._gains[self._band] += gain
        if not gain:
            self._gains[self._band] *= MISS_FACTOR
        self._tries[self._band] += 1
        self._recent_gains.append(gain)

    def worth_keeping(self) -> dict[str, int]:
        return dict(self._unasked().most_common(WORDS_KEPT))

    def _count(self, texts: Iterable[str], counted: set[str]) -> None:
        """A text that recurs, such as "Add to basket", is the site's template and counts once."""
        new_texts = [text for text in texts if hash(text) not in self._seen_texts]
        self.ignore(new_texts)
        new = [word for word in dict.fromkeys(words(" ".join(new_texts))) if word not in counted]
        counted.update(new)
        self._counts.update(new)

    def _unasked(self) -> Counter[str]:
        counts = self._counts | Counter(self._hints)
        for word in self._asked:
            del counts[word]
        return counts
