import numpy as np
import pytest
from msgspec import structs

from scrapy_fedfresh.cluster.assembly import coordinate
from scrapy_fedfresh.coordinator.membership import ModelLearner, _read_roster
from scrapy_fedfresh.federation.averaging import average
from scrapy_fedfresh.federation.identity import Identity
from scrapy_fedfresh.frontier.outcomes import OBSERVATION
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.model import network
from scrapy_fedfresh.storage.base import Batch

BLANK = network.initial_weights()


def biased(log_factor):
    weights = BLANK.copy()
    network.layers(weights)[-1][1][0] = log_factor
    return weights


@pytest.fixture
def start(open_store):
    """The node's pages change twice as fast as its local evidence says."""
    rng = np.random.default_rng(0)
    observations = np.zeros(3000, OBSERVATION)
    observations["taught"], examples = True, observations["example"]
    examples["features"] = rng.normal(size=examples["features"].shape)
    examples["hazard"], examples["changed"] = 0.2, rng.random(3000) < 1 - np.exp(-0.4)
    with open_store() as store:
        store.commit(Batch(observations=observations))

        def start(name="prices"):
            coordinator = coordinate(store, Policy(), 0.0, crawling=False)
            return ModelLearner(coordinator, name), coordinator.model

        yield start


def test_a_better_model_is_used_and_kept_for_the_next_run(start):
    start()[0].agree(biased(0.7), 3, "digest", b"record")
    learner, model = start()
    assert model.weights.tolist() == biased(0.7).tolist()
    assert (learner.record, start("another")[0].record) == (b"record", None)


@pytest.mark.parametrize("seed", range(5))
def test_a_members_huge_update_does_not_make_the_model_in_use_worse(start, seed):
    learner, model = start()
    learner.agree(biased(0.7), 1, "good", b"")
    before = model.trainer.loss(model.weights, BLANK)
    # The sum points the wrong way, and is a million times too long.
    poison = np.random.default_rng(seed).normal(size=network.SIZE) / 30 + biased(-5) - BLANK
    learner.agree(average(biased(0.7), np.append(1e6 * poison, [0, 1])), 2, "bad", b"")
    assert model.trainer.loss(model.weights, BLANK) == before


def test_a_model_that_was_taken_on_trust_is_rolled_back(start):
    learner, model = start()
    model.adopt(biased(-2))
    learner.agree(biased(-2.5), 2, "worse", b"")
    assert model.weights.tolist() == BLANK.tolist()


def test_an_update_that_was_spent_is_gone_even_after_a_restart(start):
    learner, model = start()
    model.restore(structs.replace(model.dump(), unshared=1000))
    assert learner.revisits() == (1000, 2000)
    assert learner.update(BLANK).delta.any()
    learner.spend()
    learner, _ = start()
    assert learner.revisits() == (0, 3000)
    assert not learner.update(BLANK).delta.any()


def test_the_latest_rounds_of_the_present_federation_are_listed(start, monkeypatch):
    monkeypatch.setattr("scrapy_fedfresh.coordinator.membership.MOST_ROUNDS", 2)
    for number, log_factor in enumerate((0.6, 0.7, -3), 1):
        start()[0].agree(biased(log_factor), number, f"d{number}", b"")
    assert [entry[1:] for entry in start()[0].rounds] == [(2, "d2", True), (3, "d3", False)]
    assert start("another")[0].rounds == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("comment", ["", "  # café"])
def test_a_roster_is_read_as_editors_and_shells_save_it(tmp_path, encoding, comment):
    identities = [Identity(bytes([seed]) * 32) for seed in range(4)]
    lines = "".join(f"{each.roster_line()}{comment}\r\n" for each in identities[:3])
    (tmp_path / "roster.txt").write_bytes(lines.encode(encoding))
    roster = _read_roster("prices", tmp_path / "roster.txt")
    assert list(map(roster.admits, identities)) == [True, True, True, False]
