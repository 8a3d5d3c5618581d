"""What members must have in common, and the signed frames that prove it.

A frame is ``kind | sender's name | body | signature``. Sent to a node that may not know the
sender yet, it is an introduction, and has the sender's card in place of the name.
"""

from dataclasses import dataclass
from typing import Generic

from scrapy_fedfresh.federation import averaging
from scrapy_fedfresh.federation.admission import CARD_BYTES, Admission
from scrapy_fedfresh.federation.crypto import digest_of
from scrapy_fedfresh.federation.identity import (
    NAME_BYTES,
    SIGNATURE_BYTES,
    Identity,
    is_signed,
    name_of,
)
from scrapy_fedfresh.federation.messages import KINDS, M, Message, PeerError, decode, encode
from scrapy_fedfresh.model import network

PROTOCOL_VERSION = 3
# The protocol version that last changed what a checkpoint holds, or what its signers vouch for.
# Raising it makes every federation start again from round 0.
CHECKPOINT_VERSION = 2
# Stored checkpoints are signed under the digest that their schema was released with, which also
# covered that release's first weights. A schema that is not listed goes by its own digest.
_RELEASED_DIGESTS = {bytes.fromhex("e65a8a589d2e75c7"): bytes.fromhex("6ac92c67287978e8")}


def schema_digest() -> bytes:
    layout = (network.FEATURES, network.WIDTHS, averaging.BITS, averaging.MOST_NORM)
    digest = digest_of(repr(layout).encode())[:8]
    return _RELEASED_DIGESTS.get(digest, digest)


@dataclass(frozen=True)
class Introduced(Generic[M]):
    public: bytes
    message: M
    frame: bytes

    @property
    def name(self) -> bytes:
        return name_of(self.public)


class Parameters:
    """Every signature covers the version, schema, federation, scope, stage, sender and body."""

    def __init__(self, identity: Identity, admission: Admission, min_nodes: int) -> None:
        self.identity = identity
        self.admission = admission
        self.min_nodes = min_nodes
        # This layout stays as it is in every release, so that any two can tell they differ.
        self.release = PROTOCOL_VERSION.to_bytes(2) + schema_digest()
        circle = (admission.federation.encode(), admission.fingerprint)
        self.digest = digest_of(self.release, *circle)
        # Checkpoints are bound to this instead, so that they outlive a change to the rounds.
        self.checkpoint_digest = digest_of(
            CHECKPOINT_VERSION.to_bytes(2) + schema_digest(), *circle
        )

    def sign(self, message: Message, scope: bytes) -> bytes:
        return self._frame(message, scope, self.identity.name)

    def introduce(self, message: Message, scope: bytes) -> bytes:
        return self._frame(message, scope, self.admission.card(self.identity.public))

    def verify(self, kind: type[M], frame: bytes, scope: bytes, sender: bytes) -> M:
        return self._open(kind, frame, scope, sender, NAME_BYTES)

    def verify_introduction(self, kind: type[M], frame: bytes, scope: bytes) -> Introduced[M]:
        address_of(frame)
        sender = self.admission.check(frame[1 : 1 + CARD_BYTES])
        return Introduced(sender, self._open(kind, frame, scope, sender, CARD_BYTES), frame)

    def _frame(self, message: Message, scope: bytes, sender: bytes) -> bytes:
        signed = bytes([KINDS.index(type(message))]) + sender + encode(message)
        statement = digest_of(self.digest, scope, self.identity.public, signed)
        return signed + self.identity.sign(statement)

    def _open(self, kind: type[M], frame: bytes, scope: bytes, sender: bytes, skip: int) -> M:
        signed, signature = frame[:-SIGNATURE_BYTES], frame[-SIGNATURE_BYTES:]
        statement = digest_of(self.digest, scope, sender, signed)
        if address_of(frame)[0] is not kind or not is_signed(sender, signature, statement):
            raise PeerError(
                f"the {kind.__name__} message of node {name_of(sender).hex()} has a bad signature: "
                "it was altered or replayed, or that node was shown something else"
            )
        return decode(kind, signed[1 + skip :])


def address_of(frame: bytes) -> tuple[type[Message], bytes]:
    """Return the kind and the sender's name that a frame claims, unverified."""
    if len(frame) <= 1 + NAME_BYTES + SIGNATURE_BYTES or frame[0] >= len(KINDS):
        raise PeerError("a message on the board is truncated or malformed")
    return KINDS[frame[0]], frame[1 : 1 + NAME_BYTES]
