from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.federation import averaging as q
from scrapy_fedfresh.federation.aggregation import Contributor, Group, unmask
from scrapy_fedfresh.federation.averaging import MOST_NORM
from scrapy_fedfresh.federation.crypto import SHARE_BYTES, KeyPair, combine, split, threshold
from scrapy_fedfresh.federation.messages import LocalError, PeerError, RoundError
from scrapy_fedfresh.federation.round import group_sizes
from scrapy_fedfresh.model.network import SIZE

quick = settings(derandomize=True, max_examples=50, deadline=None, database=None)


@quick
@given(st.binary(min_size=32, max_size=32), st.integers(2, 20), st.randoms())
def test_any_threshold_of_shares_gives_the_secret_and_one_fewer_does_not(secret, holders, random):
    needed = threshold(holders)
    chosen = random.sample(list(enumerate(split(secret, holders, needed))), needed)
    assert combine(dict(chosen)) == secret
    assert combine(dict(chosen[1:])) != secret


@quick
@given(st.integers(1, q.MOST_TERMS), st.floats(-1e30, 1e30) | st.floats(-2, 2))
def test_a_full_group_of_equal_values_sums_without_overflow(terms, value):
    total = q.quantise(np.full(q.LENGTH, value), terms) * np.uint32(terms)
    error = q.dequantise(q.unpack(q.pack(total)), terms) - terms * np.clip(value, -2, 2)
    assert np.abs(error).max() <= terms * q.resolution(terms) * 1.001


def test_rounding_has_no_bias():
    units = q.quantise(np.full(100_000, 0.3 * q.resolution(10)), 10)
    assert units.mean() == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize(("value", "terms"), [(np.nan, 3), (np.inf, 3), (0.0, q.MOST_TERMS + 1)])
def test_what_cannot_be_summed_is_refused(value, terms):
    with pytest.raises(LocalError):
        q.quantise(np.full(q.LENGTH, value), terms)


@quick
@given(st.integers(0, 1000), st.just(0.0) | st.floats(1e-9, MOST_NORM))
def test_a_step_survives_packing_and_never_grows(seed, norm):
    step = np.random.default_rng(seed).normal(size=SIZE)
    step *= norm / np.linalg.norm(step)
    unpacked = q.unpack_step(q.pack_step(step))
    assert np.abs(unpacked - step).max() <= np.abs(step).max() / 32000
    assert np.linalg.norm(unpacked) <= norm * (1 + 1e-9)


def test_a_step_beyond_the_bound_is_refused():
    with pytest.raises(PeerError, match="larger"):
        q.unpack_step(q.pack_step(np.ones(SIZE)))


@quick
@given(st.integers(0, 1000), st.integers(1, 128))
def test_groups_seat_everyone_and_are_neither_too_small_nor_too_large(extra, min_nodes):
    sizes = group_sizes(min_nodes + extra, min_nodes)
    assert sum(sizes) == min_nodes + extra
    assert min_nodes <= min(sizes) <= max(sizes) <= max(12, 2 * min_nodes - 1)


def masked_group(size):
    keys = [KeyPair() for _ in range(size)]
    group = Group(b"context", tuple(key.public for key in keys), min_nodes=3)
    members = [Contributor(group, seat, key) for seat, key in enumerate(keys)]
    shares = [member.share() for member in members]
    values = np.random.default_rng(0).uniform(-1, 1, (size, q.LENGTH))
    masked = [
        member.mask(values[seat], {peer: shares[peer][seat] for peer in range(size)})
        for seat, member in enumerate(members)
    ]
    return group, members, shares, values, masked


@pytest.mark.parametrize("survivors", [s for n in (5, 6, 7) for s in combinations(range(7), n)])
def test_masks_cancel_for_every_set_of_survivors(survivors):
    group, members, _, values, masked = masked_group(7)
    reveals = {seat: members[seat].reveal(survivors) for seat in survivors[-5:]}
    total = unmask(group, tuple(range(7)), {seat: masked[seat] for seat in survivors}, reveals)
    error = q.dequantise(total, 7) - values[list(survivors)].sum(axis=0)
    assert np.abs(error).max() <= 7 * q.resolution(7)


def test_a_masked_vector_does_not_resemble_its_values():
    _, _, _, values, masked = masked_group(3)
    assert abs(np.corrcoef(q.dequantise(masked[0], 3), values[0])[0, 1]) < 0.2


def test_a_member_reveals_one_secret_of_each_peer_and_only_once():
    _, members, shares, _, _ = masked_group(4)
    revealed = members[0].reveal((0, 1, 2))
    for peer in range(4):
        seed, key = shares[peer][0][:SHARE_BYTES], shares[peer][0][SHARE_BYTES:]
        assert (seed in revealed, key in revealed) == (peer != 3, peer == 3)
    with pytest.raises(LocalError):
        members[0].reveal((0, 1, 3))


@pytest.mark.parametrize("survivors", [(0, 1), (0, 1, 1), (0, 1, 9)])
def test_a_member_reveals_nothing_for_a_short_or_padded_list_of_survivors(survivors):
    with pytest.raises(RoundError):
        masked_group(4)[1][0].reveal(survivors)
