"""Who holds which shards. Workers that know the same claims come to the same answer."""

from collections.abc import Mapping, Sequence


def assign(claims: Mapping[bytes, Sequence[int]], shards: int) -> dict[bytes, list[int]]:
    """Deal the shards out evenly, and move as few as possible. Spare workers share a shard."""
    each, extra = divmod(shards, len(claims))
    names = sorted(claims, key=lambda name: (-min(len(claims[name]), each + 1), name))
    quotas = {name: max(each + (rank < extra), 1) for rank, name in enumerate(names)}
    free = dict.fromkeys(range(shards))
    assigned: dict[bytes, list[int]] = {}
    # A claim to too many may be out of date, and must push nobody off a fair share.
    for name in sorted(names, key=lambda name: len(claims[name]) > quotas[name]):
        assigned[name] = [x for x in dict.fromkeys(claims[name]) if x in free][: quotas[name]]
        for shard in assigned[name]:
            del free[shard]
    left = iter(free)
    for rank, name in enumerate(names):
        room = range(quotas[name] - len(assigned[name]))
        assigned[name] += [shard for _, shard in zip(room, left, strict=False)]
        if not assigned[name]:
            assigned[name] = [next((x for x in claims[name] if 0 <= x < shards), rank % shards)]
    return assigned
