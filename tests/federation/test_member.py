import logging
from dataclasses import replace

import numpy as np
import pytest

from scrapy_fedfresh.federation import parameters
from scrapy_fedfresh.federation.admission import Admission
from scrapy_fedfresh.federation.averaging import MOST_NORM, Update
from scrapy_fedfresh.federation.board import BoardError
from scrapy_fedfresh.federation.identity import Identity
from scrapy_fedfresh.model.network import SIZE, initial_weights
from tests.federation.nodes import INTERVAL_S, Federation, by_secret, holds_average


@pytest.fixture(autouse=True)
def _info(caplog):
    caplog.set_level(logging.INFO)


def roster_of(identities):
    return Admission.by_roster("shops", "\n".join(each.roster_line() for each in identities))


@pytest.mark.parametrize(("size", "groups"), [(3, 1), (13, 2), (30, 3)])
def test_all_groups_add_up_to_the_plain_weighted_average(size, groups):
    federation = Federation(size).run()
    nodes = federation.nodes
    assert sum(":group" in feed for feed in federation.board.feeds) == groups
    assert all(holds_average(node, nodes) and node.spent == 1 for node in nodes)
    assert all(node.member.stats.members == size for node in nodes)


def test_every_node_agrees_once_a_round_whatever_its_clock_says():
    federation = Federation(4)
    for index, node in enumerate(federation.nodes):
        node.skew_s = 1000.0 * index
    first, *others = federation.run(3.9).nodes
    assert [number for number, _ in first.agreed] == [1, 2, 3]
    assert all(node.agreed == first.agreed for node in others)


def test_traffic_per_node_is_flat_from_10_to_50_nodes():
    def mean_bytes(size):
        stats = [node.member.stats for node in Federation(size).run(2.9).nodes]
        assert {each.rounds_done for each in stats} == {2}
        return np.mean([each.bytes_sent + each.bytes_received for each in stats])

    assert mean_bytes(50) <= 1.5 * mean_bytes(10)


def test_two_members_wait_unless_told_that_two_are_enough(caplog):
    assert not Federation(2).run(3).nodes[0].agreed
    assert caplog.text.count("Waiting for enough members: 2 of 3") == 2
    assert Federation(2, min_nodes=2).run().nodes[0].agreed


@pytest.mark.parametrize(
    ("idle", "cause"),
    [
        (Update(np.ones(SIZE), 15), "with enough new revisits: 1 of 3"),
        (Update(np.zeros(SIZE), 99), "aborted: only 1 members answered"),
        (Update(np.full(SIZE, np.nan), 99), "malformed or not finite"),
    ],
)
def test_idle_members_are_no_cover_for_a_lone_contributor(caplog, idle, cause):
    federation = Federation(5)
    for node in federation.nodes[1:]:
        node.offer = idle
    assert not any(node.agreed or node.spent for node in federation.run().nodes)
    assert cause in caplog.text


def test_idle_members_send_no_message_and_get_the_model():
    federation = Federation(5)
    idle, busy = federation.nodes[:2], federation.nodes[2:]
    for node in idle:
        node.offer = replace(node.offer, examples=0)
    for node in federation.run().nodes:
        assert holds_average(node, busy)
    frames = b"".join(frame for feed in federation.board.feeds.values() for frame in feed)
    assert [node.identity.name in frames for node in idle + busy] == [False] * 2 + [True] * 3


def test_an_idle_member_that_has_died_is_forgotten_and_one_that_lives_is_not():
    federation = Federation(5)
    for node in federation.nodes[3:]:
        node.offer = replace(node.offer, examples=0)
    federation.run(0.5).nodes[4].alive = False
    assert federation.run(2.4).nodes[0].member.stats.members == 4


def test_a_huge_update_moves_the_model_no_further_than_the_bound():
    federation = Federation(3)
    federation.nodes[1].offer = Update(np.full(SIZE, 1e30), 10**9, regret=1e9)
    moved = federation.run().nodes[0].weights - initial_weights()
    assert 0 < np.linalg.norm(moved) <= MOST_NORM


@pytest.mark.parametrize("by_roster", [False, True])
def test_a_late_joiner_takes_the_checkpoint_in_its_first_step(by_roster):
    identities = [Identity.generate() for _ in range(4)]
    admission = roster_of(identities) if by_roster else by_secret()
    federation = Federation()
    for identity in identities[:3]:
        federation.add(identity, admission)
    late = federation.run(2.9).add(identities[3], admission)
    late.member.step(federation.now)
    assert late.agreed == federation.nodes[0].agreed[1:] != []


def test_a_late_joiner_refuses_a_checkpoint_with_too_few_signatures(caplog):
    late = Federation(2, min_nodes=2).run().add()
    late.member.step(0)
    assert not late.agreed
    assert "has 2 signatures, and needs 3" in caplog.text


def test_a_slow_member_misses_a_round_and_joins_the_next():
    federation = Federation(4).run(0.5)
    slow = federation.nodes[3]
    slow.wake = 1.5 * INTERVAL_S
    federation.run(2.4)
    assert slow.agreed == federation.nodes[0].agreed
    assert (len(slow.agreed), slow.spent) == (2, 1)


def test_a_member_that_leaves_is_not_waited_for():
    federation = Federation(4).run(0.5)
    federation.nodes[3].member.leave()
    federation.nodes[3].alive = False
    assert federation.run(0.55).nodes[0].agreed


def test_eager_members_start_as_soon_as_enough_are_present():
    federation = Federation()
    for _ in range(3):
        federation.add(eager=True)
        federation.run(20 / INTERVAL_S)
    for node in federation.nodes:
        assert (node.member.stats.rounds_done, node.member.in_round) == (1, False)


def test_records_restore_the_newest_checkpoint_to_an_empty_board():
    old = Federation(3).run()
    first_record = old.nodes[0].record
    old.run(1)
    new = Federation()
    for record in (first_record, old.nodes[0].record, None):
        new.add(record=record)
    new.run()
    assert [[number for number, _ in node.agreed] for node in new.nodes] == [[2, 3], [3], [2, 3]]


def test_forks_of_equal_number_converge():
    federation = Federation()
    for size in (3, 4, 5):
        federation.add(record=Federation(size).run().nodes[0].record)
    (last,) = {node.agreed[-1] for node in federation.run().nodes}
    assert last[0] == 2


def test_a_damaged_record_is_reported_and_replaced_from_the_board(caplog):
    federation = Federation(3).run()
    node = federation.add(record=federation.nodes[0].record[:-1])
    node.member.step(0)
    assert node.agreed == federation.nodes[0].agreed
    assert "Not starting from the stored checkpoint" in caplog.text


@pytest.mark.parametrize("keeps_data", [True, False])
def test_rounds_resume_after_the_board_goes_down_in_a_round(caplog, monkeypatch, keeps_data):
    def refuse(*_):
        raise BoardError("connection refused")

    federation = Federation(4).run()
    federation.run(until=lambda: federation.nodes[1].spent == 2)
    with monkeypatch.context() as patch:
        for method in ("put", "get", "names", "remove", "append", "read"):
            patch.setattr(federation.board, method, refuse)
        federation.run(2)
    if not keeps_data:
        federation.board.tables.clear()
        federation.board.feeds.clear()
    (last,) = {node.agreed[-1] for node in federation.run(2).nodes}
    assert last[0] > 1
    assert caplog.text.count("connection refused") == 4


def test_a_wrong_secret_is_said_on_both_sides(caplog):
    federation = Federation(3)
    outsider = federation.add(admission=by_secret("wrong"))
    members = federation.run().nodes[:3]
    assert not outsider.agreed
    assert holds_average(members[0], members)
    for node in (outsider, members[0]):
        assert f"node {node.identity.name.hex()} is not a member: its secret" in caplog.text


@pytest.mark.parametrize(("listed", "cause"), [(3, "Sitting out: this node"), (4, "has no seat")])
def test_a_node_outside_the_roster_changes_and_learns_nothing(caplog, listed, cause):
    identities = [Identity.generate() for _ in range(4)]
    federation = Federation()
    members = [federation.add(each, roster_of(identities[:3])) for each in identities[:3]]
    outsider = federation.add(identities[3], roster_of(identities[:listed]))
    federation.run()
    assert not outsider.agreed
    assert holds_average(members[0], members)
    assert f"node {outsider.identity.name.hex()} is not a member: its key" in caplog.text
    assert cause in caplog.text or "not in its sender's roster" in caplog.text


@pytest.mark.parametrize(
    ("module", "name", "value", "cause"),
    [
        (parameters, "PROTOCOL_VERSION", 2, "protocol version 2 and this one version 3"),
        (parameters.network, "FEATURES", ("other",), "another model schema"),
    ],
)
def test_another_release_sits_out_and_says_why(caplog, monkeypatch, module, name, value, cause):
    federation = Federation(3)
    monkeypatch.setattr(module, name, value)
    other = federation.add()
    members = federation.run().nodes[:3]
    assert not other.agreed
    assert holds_average(members[0], members)
    assert cause in caplog.text


def test_a_checkpoint_outlives_a_change_to_the_rounds_and_convinces_a_newcomer(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(parameters, "PROTOCOL_VERSION", 2)
        [old, *_] = Federation(3).run().nodes
    federation = Federation()
    federation.add(old.identity, record=old.record)
    newcomer = federation.add()
    federation.run()
    assert newcomer.agreed == old.agreed != []


def test_a_node_with_a_hundred_times_the_traffic_steers_no_more_than_another():
    federation = Federation(10)
    for node in federation.nodes:
        node.offer = Update(node.offer.delta / 50, 256)
    busy = federation.nodes[0]
    busy.offer = Update(100 * busy.offer.delta, 25_600)
    step = federation.run().nodes[0].weights - initial_weights()
    deltas = np.array([node.offer.delta for node in federation.nodes])
    lengths = np.linalg.norm(deltas, axis=1)
    parts = np.linalg.lstsq(deltas.T, step, rcond=None)[0] * lengths
    assert parts / parts.sum() == pytest.approx(0.1, abs=0.005)
    assert parts.sum() < 2 * lengths[1:].mean()
