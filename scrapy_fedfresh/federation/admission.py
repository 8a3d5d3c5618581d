"""Who belongs to a federation, and how to encrypt to all of them."""

import hmac
from abc import ABC, abstractmethod

from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from scrapy_fedfresh.federation.crypto import (
    KEY_BYTES,
    KeyPair,
    derive_key,
    digest_of,
    new_key,
    seal,
    unseal,
)
from scrapy_fedfresh.federation.identity import NAME_BYTES, Identity, name_of, parse_roster_key
from scrapy_fedfresh.federation.messages import PeerError

_PROOF_BYTES = 16
# A card is how a node introduces itself: its public key, and proof that it knows the secret.
CARD_BYTES = KEY_BYTES + _PROOF_BYTES
_SLOT_BYTES = NAME_BYTES + KEY_BYTES + 16


class Admission(ABC):
    def __init__(self, federation: str, fingerprint: bytes, refusal: str) -> None:
        self.federation = federation
        # Equal among nodes that can admit each other, and safe to show.
        self.fingerprint = fingerprint
        self._refusal = refusal
        #: A key for notices that every member can work out, if there is one.
        self.common_key = b""
        #: It differs between lists of members.
        self.members_digest = b""

    @staticmethod
    def by_secret(federation: str, secret: str) -> "Admission":
        return _Secret(federation, secret)

    @staticmethod
    def by_roster(federation: str, text: str) -> "Admission":
        return _Roster(federation, text)

    def admits(self, identity: Identity) -> bool:
        return self._accepts(self.card(identity.public))

    def check(self, card: bytes) -> bytes:
        """Return the public key on a member's card."""
        if len(card) != CARD_BYTES or not self._accepts(card):
            raise PeerError(f"node {name_of(card).hex()} is not a member: {self._refusal}")
        return card[:KEY_BYTES]

    @abstractmethod
    def card(self, public: bytes) -> bytes: ...

    @abstractmethod
    def seal(self, plain: bytes) -> bytes:
        """Encrypt to every member, present or not."""

    @abstractmethod
    def unseal(self, identity: Identity, sealed: bytes) -> bytes: ...

    @abstractmethod
    def _accepts(self, card: bytes) -> bool: ...


class _Secret(Admission):
    def __init__(self, federation: str, secret: str) -> None:
        if not secret:
            raise ValueError("the secret is empty")
        # Whoever reads Redis can test guesses offline, so each one is made to cost 32 MB of scrypt.
        salt = digest_of(b"fedfresh secret", federation.encode())
        self._key = Scrypt(salt, KEY_BYTES, n=2**15, r=8, p=1).derive(secret.encode())
        refusal = "its secret and ours differ, so one of them is the wrong secret"
        super().__init__(federation, derive_key(self._key, b"circle"), refusal)
        self.common_key = derive_key(self._key, b"notices")

    def card(self, public: bytes) -> bytes:
        return public + derive_key(self._key, b"card", public, size=_PROOF_BYTES)

    def seal(self, plain: bytes) -> bytes:
        return seal(self._key, plain, b"members")

    def unseal(self, identity: Identity, sealed: bytes) -> bytes:
        return unseal(self._key, sealed, b"members")

    def _accepts(self, card: bytes) -> bool:
        return hmac.compare_digest(card, self.card(card[:KEY_BYTES]))


class _Roster(Admission):
    def __init__(self, federation: str, text: str) -> None:
        # The fingerprint leaves the keys out, so that a new roster can reach the nodes one by one.
        super().__init__(federation, b"roster", "its key is not in the roster")
        self._boxes: dict[bytes, bytes] = {}
        for number, line in enumerate(text.splitlines(), 1):
            if words := line.partition("#")[0].split():
                try:
                    public, box = parse_roster_key(words[0])
                except ValueError:
                    raise ValueError(f"line {number} does not start with a key") from None
                self._boxes[public] = box
        if not self._boxes:
            raise ValueError("the roster lists no members")
        keys = sorted(public + box for public, box in self._boxes.items())
        self.members_digest = digest_of(federation.encode(), *keys)

    def card(self, public: bytes) -> bytes:
        return public + bytes(_PROOF_BYTES)

    def seal(self, plain: bytes) -> bytes:
        key, sender = new_key(), KeyPair()
        slots = [name_of(public) + sender.seal(box, key) for public, box in self._boxes.items()]
        return b"".join([len(slots).to_bytes(2), sender.public, *slots, seal(key, plain)])

    def unseal(self, identity: Identity, sealed: bytes) -> bytes:
        first = 2 + KEY_BYTES
        end = first + int.from_bytes(sealed[:2]) * _SLOT_BYTES
        for start in range(first, end, _SLOT_BYTES):
            if sealed.startswith(identity.name, start):
                slot = sealed[start + NAME_BYTES : start + _SLOT_BYTES]
                return unseal(identity.box.unseal(sealed[2:first], slot), sealed[end:])
        raise PeerError("it was altered, or this node is not in its sender's roster")

    def _accepts(self, card: bytes) -> bool:
        return card[:KEY_BYTES] in self._boxes and card == self.card(card[:KEY_BYTES])
