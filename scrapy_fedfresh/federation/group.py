"""The stages of one group's masked sum: a contributor's, and those of the captain who adds up."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from scrapy_fedfresh.federation.aggregation import Contributor, Group, unmask
from scrapy_fedfresh.federation.ciphers import KeyPair, digest_of
from scrapy_fedfresh.federation.faults import PeerError, RoundError
from scrapy_fedfresh.federation.mailbox import Mailbox, Stage, inbox_of
from scrapy_fedfresh.federation.messages import (
    Confirm,
    Join,
    Masked,
    Plan,
    Reveal,
    Seats,
    Sharers,
    Shares,
    Survivors,
)
from scrapy_fedfresh.federation.parameters import Introduced
from scrapy_fedfresh.federation.quantisation import MOST_TERMS, Residues, pack, unpack
from scrapy_fedfresh.model.columns import Floats


def topic_of(index: int) -> str:
    return f"group{index}"


@dataclass(frozen=True)
class Table:
    """A group whose members and keys have been verified, as one of them sees it."""

    mail: Mailbox
    topic: str
    joins: tuple[Introduced[Join], ...]
    group: Group
    seat: int
    channel: KeyPair

    @classmethod
    def from_plan(cls, mail: Mailbox, topic: str, plan: Plan, channel: KeyPair) -> "Table":
        if len(plan.joins) > MOST_TERMS:
            raise PeerError("the group is too large to add up without overflow")
        joins = tuple(mail.charter.meet(Join, frame, mail.context) for frame in plan.joins)
        mask_keys = tuple(join.message.mask_key for join in joins)
        if len({join.name for join in joins}) < len(joins) or not all(mask_keys):
            raise PeerError("the group is padded with repeated or idle members")
        ours = (mail.charter.identity.public, channel.public)
        seated = [(join.public, join.message.channel_key) for join in joins]
        if ours not in seated:
            raise RoundError("this node has no seat: it was late, or the leader does not admit it")
        group = Group(digest_of(mail.context, *plan.joins), mask_keys, mail.charter.min_nodes)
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
    table: Table, mask_key: KeyPair, values: Floats, spend: Callable[[], None]
) -> Stage[None]:
    contributor = Contributor(table.group, table.seat, mask_key)
    shares = yield from _exchange_shares(table, contributor)
    sharers = tuple(shares)
    masked = Masked(pack(contributor.mask(values, shares)))
    # Once the vector is out, the others can unmask a sum that holds it without our help.
    spend()
    table.mail.send(inbox_of(table.captain), masked, table.scope(sharers))
    survivors = yield from _confirm_survivors(table, sharers)
    reveal = Reveal(table.seal(0, contributor.reveal(survivors), b"reveal"))
    table.mail.send(inbox_of(table.captain), reveal, table.scope(sharers, survivors))


def _exchange_shares(table: Table, contributor: Contributor) -> Stage[dict[int, bytes]]:
    mail, scope = table.mail, table.scope()
    for seat, share in enumerate(contributor.share()):
        sealed = table.seal(seat, share, b"shares")
        mail.send(inbox_of(table.joins[seat].public), Shares(sealed), scope)
    sharers = (yield from mail.expect(Sharers, table.captain, scope)).seats
    table.group.check(sharers, table.seats, "shared their keys")
    if table.seat not in sharers:
        raise RoundError("this node's shares came too late")
    held = yield from mail.gather(Shares, table.senders(sharers), scope)
    if len(held) < len(sharers):
        raise RoundError("some members' shares never reached this node")
    return {seat: table.unseal(seat, held[seat].sealed, b"shares") for seat in sharers}


def _confirm_survivors(table: Table, sharers: Seats) -> Stage[Seats]:
    mail, group = table.mail, table.group
    survivors = (yield from mail.expect(Survivors, table.captain, table.scope(sharers))).seats
    group.check(survivors, sharers, "sent an update")
    if table.seat not in survivors:
        raise RoundError("this node's update came too late")
    scope = table.scope(sharers, survivors)
    mail.send(table.topic, Confirm(), scope)
    confirms = yield from mail.gather(Confirm, table.senders(survivors), scope, enough=group.needed)
    group.require(len(confirms), "confirmed the same survivors")
    return survivors


def add_up(table: Table) -> Stage[Residues]:
    """Freeze who shared and who survived, so that all use the same masks, then remove those."""
    mail, group = table.mail, table.group
    sharers = tuple((yield from mail.gather(Shares, table.senders(table.seats), table.scope())))
    group.require(len(sharers), "shared their keys")
    mail.send(table.topic, Sharers(sharers), table.scope())

    masked = yield from mail.gather(Masked, table.senders(sharers), table.scope(sharers))
    vectors = {seat: unpack(message.vector) for seat, message in masked.items()}
    survivors = tuple(vectors)
    group.require(len(survivors), "sent an update")
    mail.send(table.topic, Survivors(survivors), table.scope(sharers))

    scope = table.scope(sharers, survivors)
    reveals = yield from mail.gather(
        Reveal, table.senders(survivors), scope, stages=2, enough=group.needed
    )
    opened = {seat: table.unseal(seat, got.sealed, b"reveal") for seat, got in reveals.items()}
    return unmask(group, sharers, vectors, opened)
