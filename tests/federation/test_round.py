"""Rounds in which members vanish, or the board misbehaves."""

import pytest

from scrapy_fedfresh.federation import messages as m
from scrapy_fedfresh.federation.parameters import address_of
from tests.federation.nodes import Federation, holds_average

MEMBER_STAGES = [m.Join, m.Shares, m.Masked, m.Confirm, m.Reveal, m.Endorsement]
LEADER_STAGES = [m.Plan, m.Seating, m.Sharers, m.Survivors, m.StepKey, m.Proposal, m.Certificate]


class View:
    """The board as one node has it. The node dies as it is about to send ``fatal``."""

    def __init__(self, board, node):
        self.board, self.node = board, node
        self.fatal, self.sent = None, []
        self.show = lambda frame: frame
        node.view = self

    def __getattr__(self, name):
        return getattr(self.board, name) if self.node.alive else lambda *_: [b""]

    def append(self, feed, frame, ttl_s):
        kind = address_of(frame)[0]
        self.node.alive &= kind is not self.fatal
        if self.node.alive:
            self.sent.append(kind)
            self.board.append(feed, frame, ttl_s)

    def read(self, feed, start):
        return [self.show(frame) for frame in self.board.read(feed, start)]


def federation_of(size):
    """The first node is the first to be due, and leads."""
    federation = Federation()
    for _ in range(size):
        federation.add(view=lambda node: View(federation.board, node))
    return federation


def posted(federation, kind):
    frames = [frame for feed in federation.board.feeds.values() for frame in feed]
    return [frame for frame in frames if address_of(frame)[0] is kind]


@pytest.mark.parametrize("first", MEMBER_STAGES)
@pytest.mark.parametrize("second", [None, *MEMBER_STAGES])
def test_the_sum_is_exact_for_dropouts_at_any_stages_down_to_the_threshold(first, second):
    federation = federation_of(7)
    federation.nodes[2].view.fatal, federation.nodes[5].view.fatal = first, second
    leader, *others = federation.run().nodes
    summed = [leader, *(node for node in others if m.Masked in node.view.sent)]
    assert not federation.nodes[2].alive
    assert all(holds_average(node, summed) for node in federation.nodes if node.alive)


@pytest.mark.parametrize("stage", MEMBER_STAGES[1:])
def test_below_the_threshold_the_round_aborts_and_nothing_can_be_unmasked(caplog, stage):
    federation = federation_of(7)
    for node in federation.nodes[4:]:
        node.view.fatal = stage
    assert not any(node.agreed for node in federation.run().nodes)
    assert all(node.member.stats.rounds_aborted == 1 for node in federation.nodes[:4])
    assert "Round 1 aborted: only 4 " in caplog.text
    # With the captain's own, three reveals are one short of the five that unmask.
    assert len(posted(federation, m.Reveal)) == {m.Reveal: 3, m.Endorsement: 6}.get(stage, 0)


def test_an_update_that_cannot_be_marked_as_spent_does_not_leave():
    def fail():
        raise OSError("disk full")

    federation = federation_of(4)
    node = federation.nodes[2]
    node.spend = fail
    with pytest.raises(OSError, match="disk full"):
        federation.run()
    assert m.Masked not in node.view.sent
    assert not node.member.in_round


@pytest.mark.parametrize("stage", LEADER_STAGES)
def test_another_member_leads_when_the_leader_dies(caplog, stage):
    federation = federation_of(4)
    leader, *others = federation.nodes
    leader.view.fatal = stage
    federation.run(2.9)
    assert f"came from leader {leader.identity.name.hex()} in time" in caplog.text
    assert all(holds_average(node, others) for node in others)


@pytest.mark.parametrize("leaders_group", [False, True])
def test_one_groups_abort_does_not_stop_the_other(caplog, leaders_group):
    federation = federation_of(16)
    leader = federation.nodes[0]
    ordered = sorted(federation.nodes, key=lambda node: node.identity.name)
    sound, failing = sorted(
        [ordered[:8], ordered[8:]], key=lambda g: (leader in g) == leaders_group
    )
    for node in [node for node in failing if node is not leader][-3:]:
        node.view.fatal = m.Masked
    assert all(holds_average(node, sound) for node in federation.run().nodes if node.alive)
    assert "Going on without one group" in caplog.text


def altered(frame):
    return frame[:-70] + bytes([frame[-70] ^ 1]) + frame[-69:] if len(frame) > 80 else frame + b"!"


@pytest.mark.parametrize("kind", MEMBER_STAGES + LEADER_STAGES[:-1])
@pytest.mark.parametrize("attack", ["alter", "truncate", "empty", "replay"])
def test_a_board_that_tampers_with_any_stage_leaves_the_model_as_it_was(caplog, kind, attack):
    federation = federation_of(4).run()
    earlier = {address_of(frame): frame for frame in posted(federation, kind)}
    change = {
        "alter": altered,
        "truncate": lambda frame: frame[:-1],
        "empty": lambda frame: b"",
        "replay": lambda frame: earlier[address_of(frame)],
    }[attack]
    for node in federation.nodes:
        node.view.show = lambda frame: change(frame) if address_of(frame)[0] is kind else frame
    assert all(len(node.agreed) == 1 for node in federation.run(1).nodes)
    assert "Round 2 aborted" in caplog.text
    assert "altered or replayed" in caplog.text or "truncated" in caplog.text


def test_members_shown_different_survivors_reveal_nothing(caplog):
    federation = federation_of(7)
    captain = federation.nodes[0].member

    def without_last_seat(frame):
        if address_of(frame)[0] is not m.Survivors:
            return frame
        # The captain is in on it, and signs both lists.
        mail = captain._round.mail
        scope = next(s for seen, s in mail._verified if address_of(seen)[0] is m.Masked)
        mail.send("other", m.Survivors(tuple(range(6))), scope)
        return mail.outbox.pop()[1]

    for node in sorted(federation.nodes[1:], key=lambda node: node.identity.name)[:3]:
        node.view.show = without_last_seat
    assert not any(node.agreed for node in federation.run().nodes)
    assert not posted(federation, m.Reveal)
    assert "Confirm message" in caplog.text
    assert "shown something else" in caplog.text


@pytest.mark.parametrize("attack", ["alter", "truncate", "replay"])
def test_a_bad_checkpoint_is_refused_and_then_replaced(caplog, attack):
    federation = Federation(3).run()
    (state,) = (table for table in federation.board.tables.values() if b"checkpoint" in table)
    old = state[b"checkpoint"]
    late = federation.add(record=federation.nodes[0].record)
    late.alive = False
    federation.run(1)
    new = state[b"checkpoint"]
    state[b"checkpoint"] = {"alter": altered(new), "truncate": new[:9], "replay": old}[attack]
    late.member.step(federation.now)
    assert not late.agreed
    assert "Refusing the checkpoint" in caplog.text
    late.alive = True
    federation.run(0.3)
    assert late.agreed[0] == federation.nodes[0].agreed[1]


def test_the_board_holds_no_weights_and_masked_vectors_have_one_size():
    federation = Federation(4).run()
    values = [value for table in federation.board.tables.values() for value in table.values()]
    values += [frame for feed in federation.board.feeds.values() for frame in feed]
    assert federation.nodes[0].weights[:4].tobytes() not in b"".join(values)
    assert len({len(frame) for frame in posted(federation, m.Masked)}) == 1
