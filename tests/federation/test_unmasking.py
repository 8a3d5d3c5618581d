"""A leader who gives another member's mask key as its own, to read the update between them."""

import numpy as np
import pytest

from scrapy_fedfresh.federation import aggregation
from scrapy_fedfresh.federation.averaging import contribution, dequantise
from scrapy_fedfresh.federation.crypto import SHARE_BYTES, KeyPair, combine
from scrapy_fedfresh.federation.messages import Join
from scrapy_fedfresh.federation.round import Leader
from tests.federation.nodes import Federation

FIELD = 2**255 - 19


def with_top_bit(key):
    return key[:-1] + bytes([key[-1] ^ 0x80])


def inverted(key):
    """Add the point of order two, which X25519's multiple of eight takes away again."""
    return pow(int.from_bytes(key, "little"), -1, FIELD).to_bytes(32, "little")


disguises = pytest.mark.parametrize("disguise", [bytes, with_top_bit, inverted])


class Attack:
    """The first of three nodes leads and captains. Seat 1 is its victim, and it copies seat 2."""

    def __init__(self, monkeypatch, disguise, *, members_check):
        self.federation = Federation(3)
        leader, *others = self.federation.nodes
        self.victim, copied = sorted(others, key=lambda node: node.identity.name)
        #: The victim's vector less its own mask, whose seed every round reveals.
        self.seen = None
        seat, unmask, has_twins = Leader._seat, aggregation.unmask, aggregation._has_twins

        def seat_with_copy(role, joins, idle):
            by_sender = {join.public: join for join in joins}
            own = by_sender[leader.identity.public]
            key = disguise(by_sender[copied.identity.public].message.mask_key)
            parameters, context = role._mail.parameters, role._mail.context
            frame = parameters.introduce(Join(own.message.channel_key, key), context)
            by_sender[own.public] = parameters.verify_introduction(Join, frame, context)
            return seat(role, list(by_sender.values()), idle)

        def look(group, sharers, masked, reveals):
            shares = {x: reveal[SHARE_BYTES : 2 * SHARE_BYTES] for x, reveal in reveals.items()}
            self.seen = dequantise(masked[1] - aggregation._self_mask(group, combine(shares)), 3)
            return unmask(group, sharers, masked, reveals)

        def check_if_honest(keys, own):
            is_leader = own is leader.member._round._channel
            return members_check and not is_leader and has_twins(keys, own)

        monkeypatch.setattr(Leader, "_seat", seat_with_copy)
        monkeypatch.setattr(aggregation, "unmask", look)
        monkeypatch.setattr(aggregation, "_has_twins", check_if_honest)

    def run(self):
        leader = self.federation.nodes[0].member
        self.federation.run(until=lambda: self.seen is not None or leader.stats.rounds_aborted)
        return self


@disguises
def test_a_disguised_key_agrees_on_the_same_secret(disguise):
    ours, theirs = KeyPair(), KeyPair().public
    assert ours.agree(disguise(theirs)) == ours.agree(theirs)


@disguises
def test_members_refuse_a_repeated_key_before_their_update_leaves(caplog, monkeypatch, disguise):
    attack = Attack(monkeypatch, disguise, members_check=True).run()
    assert attack.seen is None
    assert not attack.victim.spent
    assert "two seats have the same mask key" in caplog.text


@disguises
def test_masks_would_not_cancel_even_if_the_key_were_accepted(monkeypatch, disguise):
    attack = Attack(monkeypatch, disguise, members_check=False).run()
    is_exposed = np.isclose(attack.seen, contribution(attack.victim.offer), rtol=0, atol=1e-4)
    assert is_exposed.mean() < 0.01
