"""What members say to each other, in the order of a round, its encoding, and a round's errors."""

from typing import Annotated, TypeVar

import msgspec


class LocalError(Exception):
    """This node asked for something that the protocol forbids. It is a bug here."""


class RoundError(Exception):
    """The round cannot go on. The message says why."""


class PeerError(RoundError):
    """Bytes from the board are malformed, forged or against the protocol."""


Count = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]
Seats = tuple[Count, ...]
Blobs = tuple[bytes, ...]


class Message(msgspec.Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """On the wire, a MessagePack array of the fields."""


class Hello(Message, frozen=True):
    """A node is present."""


class Call(Message, frozen=True):
    """A leader opens a round on the checkpoint ``base``. Its fresh key makes the round unique."""

    base: bytes
    channel_key: bytes


class Join(Message, frozen=True):
    """A member's fresh keys. One with too little to contribute does not join."""

    channel_key: bytes
    mask_key: bytes


class Seating(Message, frozen=True):
    """How many members are present, and the lowest name in each group."""

    members: Count
    first_names: Blobs


class Plan(Message, frozen=True):
    """A group's joins as their senders signed them, by seat. Seat 0 is the captain's."""

    joins: Blobs


class Shares(Message, frozen=True):
    """One peer's shares of the sender's self-mask seed and mask key."""

    sealed: bytes


class Sharers(Message, frozen=True):
    seats: Seats


class Masked(Message, frozen=True):
    vector: bytes


class Survivors(Message, frozen=True):
    seats: Seats


class Confirm(Message, frozen=True):
    """The sender's signature covers the sharers and survivors that it was shown."""


class Reveal(Message, frozen=True):
    """For each sharer, a share of its seed if it survived and of its mask key if not."""

    sealed: bytes


class GroupSum(Message, frozen=True):
    sealed: bytes


class StepKey(Message, frozen=True):
    sealed: bytes


class Proposal(Message, frozen=True):
    """The step to the next checkpoint, and the number of seats in the groups that made it."""

    cohort: Count
    sealed: bytes


class Endorsement(Message, frozen=True):
    signature: bytes


class Certificate(Message, frozen=True):
    """Enough endorsements, each after its signer's card."""

    endorsements: Blobs


class Quit(Message, frozen=True):
    """Do not wait for the sender any longer."""

    reason: str


class Record(Message, frozen=True):
    """A checkpoint, as the board and a node's store keep it."""

    parameters: bytes
    number: Count
    cohort: Count
    weights: bytes
    endorsements: Blobs


# The order of the classes above gives each its code on the wire.
KINDS: tuple[type[Message], ...] = tuple(Message.__subclasses__())

M = TypeVar("M", bound=Message)


def encode(message: Message) -> bytes:
    return msgspec.msgpack.encode(message)


def decode(kind: type[M], body: bytes) -> M:
    try:
        return msgspec.msgpack.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise PeerError(f"a {kind.__name__} message is malformed") from None
