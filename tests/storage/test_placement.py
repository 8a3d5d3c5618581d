import numpy as np
import pytest
from redis.crc import key_slot

from scrapy_fedfresh.storage.placement import Placement
from scrapy_fedfresh.storage.redis.shard_set import SLOTS, shard_names


@pytest.mark.parametrize("shards", [2, 7, 16, 1024])
def test_a_split_moves_no_page_and_spreads_the_new_ones(shards):
    rng, placement = np.random.default_rng(shards), Placement(shards)
    keys = rng.integers(-(2**63), 2**63 - 1, 3000)
    hosts = rng.integers(0, 2**32, 3, np.uint32)[np.arange(3000) % 3]
    before = placement.of_all(hosts, keys)
    placement.splits = {int(hosts[0]): np.sort(keys[:300:3]), int(hosts[1]): keys[:0]}
    placement.note_strays(keys[300:301], before[300])
    after = placement.of_all(hosts, keys)

    assert list(map(placement.of, hosts.tolist(), keys.tolist())) == after.tolist()
    assert (after[:303:3] == before[:303:3]).all()
    assert (after[2::3] == before[2::3]).all()
    for new in (after[303::3], after[1::3]):
        assert len(set(new)) >= min(shards, 500)


@pytest.mark.parametrize("state", ["shop", "лавка", "shop-5f3a9c1e"])
@pytest.mark.parametrize("shards", [2, 3, 16, 1024])
def test_shards_lie_evenly_around_a_cluster(state, shards):
    names = shard_names(state, shards)
    slots = np.sort([key_slot(f"fedfresh:{{{name}}}:meta".encode()) for name in names])
    assert (names[0], len(set(slots))) == (state, shards)
    assert np.diff(slots, append=slots[0] + SLOTS).max() <= 2 * SLOTS / shards
