"""The parts of sharding that need no crawl."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.cluster.shards.assignment import assign
from scrapy_fedfresh.cluster.shards.letters import Listing, LogEntry, Reading, pack, unpack
from scrapy_fedfresh.coordinator.messages import Link
from scrapy_fedfresh.hints.announcements import ENTRY, Announcement

SEEDED = settings(derandomize=True, deadline=None, max_examples=200)
CLAIMS = st.dictionaries(
    st.binary(min_size=1, max_size=2), st.lists(st.integers(-2, 20)), min_size=1, max_size=9
)


@SEEDED
@given(CLAIMS, st.integers(1, 16))
def test_whatever_is_claimed_every_shard_is_held_and_the_load_is_even(claims, shards):
    assigned = assign(claims, shards)
    held = [shard for each in assigned.values() for shard in each]
    sizes = sorted(map(len, assigned.values()))
    assert set(held) == set(range(shards))
    assert len(held) == max(shards, len(claims))
    assert 1 <= sizes[0] <= sizes[-1] <= sizes[0] + 1
    assert assign(dict(reversed(claims.items())), shards) == assigned


@SEEDED
@given(CLAIMS, st.integers(1, 16))
def test_an_assignment_comes_to_rest(claims, shards):
    assigned = assign(assign(claims, shards), shards)
    assert assign(assigned, shards) == assigned


@pytest.mark.parametrize("workers", range(1, 8))
def test_only_a_newcomer_s_or_a_leaver_s_shards_move(workers):
    before = assign({bytes([n]): [] for n in range(1, workers + 1)}, 16)
    joined = assign(before | {b"\0": []}, 16)
    assert all(set(joined[name]) <= set(held) for name, held in before.items())
    del joined[b"\1"]
    assert all(set(joined[name]) <= set(held) for name, held in assign(joined, 16).items())


@SEEDED
@given(st.lists(st.tuples(st.integers(-(2**63), 2**63 - 1), st.text(st.characters()), st.binary())))
def test_links_come_out_of_the_mail_as_they_went_in(fields):
    links = [Link(*each, 1, 2, -3, 4, True, worth=0.5) for each in fields]
    assert list(unpack(b"".join(map(pack, links)), Link)) == links


def test_a_listing_comes_out_of_the_mail_as_it_went_in():
    entries = np.zeros(3, ENTRY)
    entries["key"] = [-5, 6, 7]
    listing = Listing.of(Announcement("sitemap", entries, True, 9.0))
    sent = Reading(1, 2, 3.0, True, False, False, False, None, [4], None, listing)
    [got] = unpack(pack(sent), Reading)
    assert got.subjects().tolist() == [4, -5, 6, 7]
    assert got.listing == listing


@SEEDED
@given(st.binary(), st.sampled_from([Link, Reading, LogEntry]))
def test_any_bytes_give_only_letters_of_the_kind(data, kind):
    assert all(isinstance(letter, kind) for letter in unpack(data, kind))


def test_the_letters_before_a_malformed_one_are_kept(caplog):
    link = Link(1, "http://a.example/", b"", 1, 2, 3, 4, False)
    assert list(unpack(pack(link) + pack(["no", "link"]), Link)) == [link]
    assert "mail is malformed" in caplog.text


@pytest.mark.parametrize(("settled", "greedy"), [(b"a", b"b"), (b"b", b"a")])
def test_an_old_claim_to_every_shard_moves_no_worker_that_has_its_share(settled, greedy):
    assert assign({settled: [0, 1], greedy: [0, 1, 2, 3]}, 4) == {settled: [0, 1], greedy: [2, 3]}
