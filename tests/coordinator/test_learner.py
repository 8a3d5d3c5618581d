import numpy as np
import pytest

from scrapy_fedfresh.coordinator.learner import StoredModel
from scrapy_fedfresh.federation.averaging import average
from scrapy_fedfresh.frontier.outcomes import OBSERVATION
from scrapy_fedfresh.model import network
from scrapy_fedfresh.storage.base import Batch

BLANK = network.initial_weights()


def biased(log_factor):
    weights = BLANK.copy()
    network.layers(weights)[-1][1][0] = log_factor
    return weights


@pytest.fixture
def open_model(open_store):
    """The node's pages change twice as fast as its local evidence says."""
    rng = np.random.default_rng(0)
    observations = np.zeros(3000, OBSERVATION)
    observations["taught"], examples = True, observations["example"]
    examples["features"] = rng.normal(size=examples["features"].shape)
    examples["hazard"], examples["changed"] = 0.2, rng.random(3000) < 1 - np.exp(-0.4)
    with open_store() as store:
        store.commit(Batch(observations=observations))
        yield lambda name="prices": StoredModel(store, reinforce=False, federation=name)


def test_a_better_model_is_used_and_kept_for_the_next_run(open_model):
    open_model().agree(biased(0.7), 3, "digest", b"record")
    assert open_model().model.weights.tolist() == biased(0.7).tolist()
    assert (open_model().record, open_model("another").record) == (b"record", None)


@pytest.mark.parametrize("seed", range(5))
def test_a_members_huge_update_does_not_make_the_model_in_use_worse(open_model, seed):
    stored = open_model()
    stored.agree(biased(0.7), 1, "good", b"")
    before = stored.model.trainer.loss(stored.model.weights, BLANK)
    # The sum points the wrong way, and is a million times too long.
    poison = np.random.default_rng(seed).normal(size=network.SIZE) / 30 + biased(-5) - BLANK
    stored.agree(average(biased(0.7), np.append(1e6 * poison, 1)), 2, "bad", b"")
    assert stored.model.trainer.loss(stored.model.weights, BLANK) == before


def test_a_model_that_was_taken_on_trust_is_rolled_back(open_model):
    stored = open_model()
    stored.model.adopt(biased(-2))
    stored.agree(biased(-2.5), 2, "worse", b"")
    assert stored.model.weights.tolist() == BLANK.tolist()


def test_an_update_that_was_spent_is_gone_even_after_a_restart(open_model):
    stored = open_model()
    assert stored.update(BLANK).delta.any()
    stored.spend()
    assert open_model().model.weights.tolist() == BLANK.tolist()


def test_the_latest_rounds_of_the_present_federation_are_listed(open_model, monkeypatch):
    monkeypatch.setattr("scrapy_fedfresh.coordinator.learner.MOST_ROUNDS", 2)
    for number, log_factor in enumerate((0.6, 0.7, -3), 1):
        open_model().agree(biased(log_factor), number, f"d{number}", b"")
    assert [entry[1:] for entry in open_model().rounds] == [[2, "d2", True], [3, "d3", False]]
    assert open_model("another").rounds == []
