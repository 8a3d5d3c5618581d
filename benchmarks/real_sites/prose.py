"""Seeded words for the sites."""

from collections.abc import Container
from random import Random

ADJECTIVES = (
    *("amber", "brisk", "coastal", "deep", "early", "folded", "gentle", "hollow", "inland"),
    *("jointed", "knotted", "level", "narrow", "oiled", "plain", "quiet", "ribbed", "spare"),
    *("tapered", "upland", "varnished", "woven", "yellow", "heavy", "mended", "northern"),
)
NOUNS = (
    *("anvil", "basket", "bench", "bucket", "chisel", "crate", "easel", "funnel", "gate", "hinge"),
    *("kettle", "ladder", "lantern", "mallet", "oar", "pulley", "rake", "saddle", "shelf", "sieve"),
    *("spindle", "stool", "trellis", "trowel", "valve", "wheel", "whistle", "yoke"),
)
VERBS = (
    *("balances", "carries", "covers", "follows", "guards", "holds", "lifts", "matches"),
    *("outlasts", "replaces", "shelters", "steadies", "supports", "turns"),
)
OCCASIONS = (
    *("after rain", "at dusk", "before the thaw", "by the river", "in most workshops"),
    *("on market days", "through the winter", "under load", "when it is dry", "with little care"),
)


class Prose:
    def __init__(self, random: Random) -> None:
        self._random = random

    def title(self, taken: Container[str]) -> str:
        while True:
            title = f"{self._thing()} {self._random.choice(NOUNS)}".capitalize()
            if title not in taken:
                return title

    def sentence(self) -> str:
        verb, occasion = self._random.choice(VERBS), self._random.choice(OCCASIONS)
        return f"The {self._thing()} {verb} the {self._thing()} {occasion}."

    def paragraph(self) -> str:
        return " ".join(self.sentence() for _ in range(self._random.randint(3, 6)))

    def _thing(self) -> str:
        return f"{self._random.choice(ADJECTIVES)} {self._random.choice(NOUNS)}"


def slug(title: str) -> str:
    return title.lower().replace(" ", "-")
