import numpy as np
import pytest

from scrapy_fedfresh.discovery.genetic import Population, migrate
from scrapy_fedfresh.errors import CorruptError


def evolved(seed, telling, pages=160):
    """Crawl a site on which only a link's own words, or only its page, tell of its relevance."""
    population, random = Population(seed, None), np.random.default_rng(seed)
    for key in range(pages):
        clues = dict(zip(["own", "parent"], random.random(2).tolist(), strict=True))
        population.score(key, f"http://a/{key}/p", clues["own"], (-key, clues["parent"]), new=True)
        population.learn(key, clues[telling])
    return population


def prefers_own_words(population):
    named = population.score(-1, "http://a/x/p", 0.9, (1000, 0.1), new=False)
    return named > population.score(-2, "http://a/y/p", 0.1, (1001, 0.9), new=False)


@pytest.mark.parametrize("seed", range(5))
def test_scorers_come_to_trust_the_clue_that_brings_in_relevance(seed):
    assert prefers_own_words(Population(seed, None))
    assert prefers_own_words(evolved(seed, "own"))
    assert not prefers_own_words(evolved(seed, "parent"))


def test_a_seed_decides_the_outcome():
    assert evolved(1, "parent", 24).dump() == evolved(1, "parent", 24).dump()
    assert Population(1, None).dump() != Population(2, None).dump()


def test_waiting_links_rise_and_sink_with_their_kin():
    population, moved = Population(1, None), {}
    for key in range(100):
        population.score(
            key, f"http://a/{'on' if key % 2 else 'off'}/{key}", 0.5, (0, 0.5), new=True
        )
    for key in range(40):
        moved |= population.learn(key, key % 2)
    assert moved[99] > 0.5 > moved[98]


def test_what_was_learned_survives_a_restart_and_a_merge():
    mine, theirs = evolved(1, "parent").dump(), evolved(2, "parent").dump()
    assert not prefers_own_words(Population(3, mine))
    merged = Population(3, migrate(mine, theirs)).dump()
    assert merged[:2] == [mine[0], theirs[0]]


@pytest.mark.parametrize("stored", [[], [[1.0]], [[float("nan")] * 6] * 32, [[0.0] * 6] * 32])
def test_a_damaged_population_is_named(stored):
    with pytest.raises(CorruptError, match="population of link scorers"):
        Population(1, stored)
