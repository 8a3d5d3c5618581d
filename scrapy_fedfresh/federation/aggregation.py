"""Secure aggregation in one group (Bonawitz et al. 2017, figure 4).

The arithmetic comes first, then the stages that carry it: a contributor's, and those of the
group's captain, who adds up.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from scrapy_fedfresh.federation.averaging import (
    LENGTH,
    MOST_TERMS,
    VECTOR_BYTES,
    Residues,
    pack,
    quantise,
    unpack,
)
from scrapy_fedfresh.federation.crypto import (
    SHARE_BYTES,
    KeyPair,
    combine,
    derive_key,
    digest_of,
    keystream,
    new_key,
    split,
    threshold,
)
from scrapy_fedfresh.federation.mailbox import Mailbox, Stage, inbox_of
from scrapy_fedfresh.federation.messages import (
    Confirm,
    Join,
    LocalError,
    Masked,
    PeerError,
    Plan,
    Reveal,
    RoundError,
    Seats,
    Sharers,
    Shares,
    Survivors,
)
from scrapy_fedfresh.federation.parameters import Introduced
from scrapy_fedfresh.model.columns import Floats


@dataclass(frozen=True)
class Group:
    # Covers the round, the model, the schema and every member's keys.
    context: bytes
    mask_keys: tuple[bytes, ...]
    min_nodes: int

    @property
    def size(self) -> int:
        return len(self.mask_keys)

    @property
    def needed(self) -> int:
        return max(threshold(self.size), self.min_nodes)

    def require(self, count: int, did: str) -> None:
        if count < self.needed:
            raise RoundError(
                f"only {count} of a group of {self.size} {did}, and {self.needed} are needed"
            )

    def check(self, seats: Seats, among: Seats, did: str) -> None:
        if list(seats) != sorted(set(seats) & set(among)):
            raise PeerError(f"the list of members that {did} is invalid")
        self.require(len(seats), did)


class Contributor:
    """One member's secrets for one attempt. It masks once and reveals once."""

    def __init__(self, group: Group, seat: int, mask_key: KeyPair) -> None:
        self._group = group
        self._seat = seat
        self._mask_key = mask_key
        self._seed = new_key()
        self._held: dict[int, bytes] = {}
        self._revealed = False

    def share(self) -> list[bytes]:
        """Return, for each seat, a share of the seed followed by a share of the mask key."""
        size, needed = self._group.size, self._group.needed
        seeds, keys = split(self._seed, size, needed), split(self._mask_key.secret, size, needed)
        return [seed + key for seed, key in zip(seeds, keys, strict=True)]

    def mask(self, values: Floats, shares: Mapping[int, bytes]) -> Residues:
        """Hide the values under a mask of our own, and one for each peer whose shares we hold."""
        if self._held:
            raise LocalError("a second vector under the same masks would give both away")
        self._group.require(len(shares), "shared their keys")
        if any(len(share) != 2 * SHARE_BYTES for share in shares.values()):
            raise PeerError("a member's shares have the wrong length")
        self._held = dict(sorted(shares.items()))
        vector = quantise(values, self._group.size) + _self_mask(self._group, self._seed)
        for peer in shares.keys() - {self._seat}:
            vector += _pair_mask(self._group, self._mask_key, self._seat, peer)
        return vector

    def reveal(self, survivors: Seats) -> bytes:
        if self._revealed:
            raise LocalError("a second set of survivors could reveal both of a peer's secrets")
        self._group.check(survivors, tuple(self._held), "sent an update")
        self._revealed = True
        return b"".join(
            share[:SHARE_BYTES] if seat in survivors else share[SHARE_BYTES:]
            for seat, share in self._held.items()
        )


def unmask(
    group: Group, sharers: Seats, masked: Mapping[int, Residues], reveals: Mapping[int, bytes]
) -> Residues:
    """Add the survivors' vectors, less their own masks and those they share with dropouts."""
    group.require(len(reveals), "helped to unmask")
    if any(len(reveal) != len(sharers) * SHARE_BYTES for reveal in reveals.values()):
        raise PeerError("a member revealed the wrong number of shares")
    total = np.zeros(LENGTH, np.uint32)
    for index, seat in enumerate(sharers):
        part = slice(index * SHARE_BYTES, (index + 1) * SHARE_BYTES)
        secret = combine({holder: reveal[part] for holder, reveal in reveals.items()})
        if seat in masked:
            total += masked[seat] - _self_mask(group, secret)
            continue
        key = KeyPair(secret)
        if key.public != group.mask_keys[seat]:
            raise PeerError("the shares of a dropout's key do not fit together")
        for survivor in masked:
            total += _pair_mask(group, key, seat, survivor)
    return total


def _self_mask(group: Group, seed: bytes) -> Residues:
    return unpack(keystream(derive_key(seed, b"self mask", group.context), VECTOR_BYTES))


def _pair_mask(group: Group, key: KeyPair, seat: int, peer: int) -> Residues:
    """Return the negative of what the peer gets for us.

    The seats go into the key. Otherwise, one key in a seat below ours and in a seat above would
    give us two masks that cancel.
    """
    seats = bytes(sorted((seat, peer)))
    shared = derive_key(key.agree(group.mask_keys[peer]), b"pair mask", group.context, seats)
    mask = unpack(keystream(shared, VECTOR_BYTES))
    return mask if seat < peer else -mask


def _has_twins(keys: tuple[bytes, ...], own: KeyPair) -> bool:
    """Say whether two public keys act as one.

    Their bytes do not tell: X25519 ignores the top bit, and any added point of small order.
    """
    return len({own.agree(key) for key in keys}) < len(keys)


def topic_of(index: int) -> str:
    return f"group{index}"


@dataclass(frozen=True)
class GroupSession:
    """A group whose members and keys have been verified, as one of them sees it."""

    mail: Mailbox
    topic: str
    joins: tuple[Introduced[Join], ...]
    group: Group
    seat: int
    channel: KeyPair

    @classmethod
    def from_plan(cls, mail: Mailbox, topic: str, plan: Plan, channel: KeyPair) -> "GroupSession":
        if len(plan.joins) > MOST_TERMS:
            raise PeerError("the group is too large to add up without overflow")
        joins = tuple(
            mail.parameters.verify_introduction(Join, frame, mail.context) for frame in plan.joins
        )
        mask_keys = tuple(join.message.mask_key for join in joins)
        if len({join.name for join in joins}) < len(joins) or not all(mask_keys):
            raise PeerError("the group is padded with repeated or idle members")
        if _has_twins(mask_keys, channel):
            raise PeerError("two seats have the same mask key, which no honest members would")
        ours = (mail.parameters.identity.public, channel.public)
        seated = [(join.public, join.message.channel_key) for join in joins]
        if ours not in seated:
            raise RoundError("this node has no seat: it was late, or the leader does not admit it")
        group = Group(digest_of(mail.context, *plan.joins), mask_keys, mail.parameters.min_nodes)
        group.require(group.size, "are seated")
        return cls(mail, topic, joins, group, seated.index(ours), channel)

    @property
    def captain(self) -> bytes:
        return self.joins[0].public

    @property
    def seats(self) -> Seats:
        return tuple(range(self.group.size))

    def senders(self, seats: Iterable[int]) -> dict[int, bytes]:
        return {seat: self.joins[seat].public for seat in seats}

    def scope(self, *frozen: Seats) -> bytes:
        return digest_of(self.group.context, *map(bytes, frozen))

    def seal(self, seat: int, plain: bytes, label: bytes) -> bytes:
        peer = self.joins[seat].message.channel_key
        return self.channel.seal(peer, plain, label, self.group.context)

    def unseal(self, seat: int, sealed: bytes, label: bytes) -> bytes:
        peer = self.joins[seat].message.channel_key
        return self.channel.unseal(peer, sealed, label, self.group.context)


def contribute(
    session: GroupSession, mask_key: KeyPair, values: Floats, spend: Callable[[], None]
) -> Stage[None]:
    contributor = Contributor(session.group, session.seat, mask_key)
    shares = yield from _exchange_shares(session, contributor)
    sharers = tuple(shares)
    masked = Masked(pack(contributor.mask(values, shares)))
    # Once the vector is out, the others can unmask a sum that holds it without our help.
    spend()
    session.mail.send(inbox_of(session.captain), masked, session.scope(sharers))
    survivors = yield from _confirm_survivors(session, sharers)
    reveal = Reveal(session.seal(0, contributor.reveal(survivors), b"reveal"))
    session.mail.send(inbox_of(session.captain), reveal, session.scope(sharers, survivors))


def _exchange_shares(session: GroupSession, contributor: Contributor) -> Stage[dict[int, bytes]]:
    mail, scope = session.mail, session.scope()
    for seat, share in enumerate(contributor.share()):
        sealed = session.seal(seat, share, b"shares")
        mail.send(inbox_of(session.joins[seat].public), Shares(sealed), scope)
    sharers = (yield from mail.expect(Sharers, session.captain, scope)).seats
    session.group.check(sharers, session.seats, "shared their keys")
    if session.seat not in sharers:
        raise RoundError("this node's shares came too late")
    held = yield from mail.gather(Shares, session.senders(sharers), scope)
    if len(held) < len(sharers):
        raise RoundError("some members' shares never reached this node")
    return {seat: session.unseal(seat, held[seat].sealed, b"shares") for seat in sharers}


def _confirm_survivors(session: GroupSession, sharers: Seats) -> Stage[Seats]:
    mail, group = session.mail, session.group
    survivors = (yield from mail.expect(Survivors, session.captain, session.scope(sharers))).seats
    group.check(survivors, sharers, "sent an update")
    if session.seat not in survivors:
        raise RoundError("this node's update came too late")
    scope = session.scope(sharers, survivors)
    mail.send(session.topic, Confirm(), scope)
    confirms = yield from mail.gather(
        Confirm, session.senders(survivors), scope, enough=group.needed
    )
    group.require(len(confirms), "confirmed the same survivors")
    return survivors


def add_up(session: GroupSession) -> Stage[Residues]:
    """Freeze who shared and who survived, so that all use the same masks, then remove those."""
    mail, group = session.mail, session.group
    sharers = tuple(
        (yield from mail.gather(Shares, session.senders(session.seats), session.scope()))
    )
    group.require(len(sharers), "shared their keys")
    mail.send(session.topic, Sharers(sharers), session.scope())

    masked = yield from mail.gather(Masked, session.senders(sharers), session.scope(sharers))
    vectors = {seat: unpack(message.vector) for seat, message in masked.items()}
    survivors = tuple(vectors)
    group.require(len(survivors), "sent an update")
    mail.send(session.topic, Survivors(survivors), session.scope(sharers))

    scope = session.scope(sharers, survivors)
    reveals = yield from mail.gather(
        Reveal, session.senders(survivors), scope, stages=2, enough=group.needed
    )
    opened = {seat: session.unseal(seat, got.sealed, b"reveal") for seat, got in reveals.items()}
    return unmask(group, sharers, vectors, opened)
