"""Key derivation, key agreement and encryption from ``cryptography``, and Shamir's sharing."""

import hashlib
import secrets
from collections.abc import Mapping
from functools import lru_cache
from math import prod

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from scrapy_fedfresh.federation.messages import LocalError, PeerError

KEY_BYTES = 32
# Secrets are shared in the field of the first prime above every key.
PRIME = 2**256 + 297
SHARE_BYTES = 33


def new_key() -> bytes:
    return secrets.token_bytes(KEY_BYTES)


def digest_of(*parts: bytes) -> bytes:
    """Hash each part with its length, so that no two lists of parts read the same."""
    return hashlib.sha256(b"".join(len(part).to_bytes(4) + part for part in parts)).digest()


def derive_key(key: bytes, *context: bytes, size: int = KEY_BYTES) -> bytes:
    return HKDF(SHA256(), size, salt=None, info=digest_of(*context)).derive(key)


def keystream(key: bytes, size: int) -> bytes:
    """Expand a key that is used for nothing else, which is why the nonce can be fixed."""
    return Cipher(algorithms.ChaCha20(key, bytes(16)), None).encryptor().update(bytes(size))


def seal(key: bytes, plain: bytes, *context: bytes) -> bytes:
    """Encrypt with AES-256-SIV, which needs no nonce."""
    return AESSIV(derive_key(key, *context, size=64)).encrypt(plain, None)


def unseal(key: bytes, sealed: bytes, *context: bytes) -> bytes:
    try:
        return AESSIV(derive_key(key, *context, size=64)).decrypt(sealed, None)
    except (InvalidTag, ValueError):
        raise PeerError("a message cannot be decrypted: it was altered or is for others") from None


class KeyPair:
    """An X25519 key, new unless its secret is given."""

    def __init__(self, secret: bytes | None = None) -> None:
        self.secret = new_key() if secret is None else secret
        self._private = X25519PrivateKey.from_private_bytes(self.secret)
        self.public = self._private.public_key().public_bytes_raw()
        self._agreed: dict[bytes, bytes] = {}

    def agree(self, peer: bytes) -> bytes:
        if peer not in self._agreed:
            try:
                self._agreed[peer] = self._private.exchange(X25519PublicKey.from_public_bytes(peer))
            except ValueError:
                raise PeerError("a member's public key is unusable") from None
        return self._agreed[peer]

    def seal(self, peer: bytes, plain: bytes, *context: bytes) -> bytes:
        return seal(self.agree(peer), plain, self.public, peer, *context)

    def unseal(self, peer: bytes, sealed: bytes, *context: bytes) -> bytes:
        return unseal(self.agree(peer), sealed, peer, self.public, *context)


def threshold(members: int) -> int:
    """Two sets of this size overlap in more than a third of the members."""
    return 2 * members // 3 + 1


def split(secret: bytes, holders: int, needed: int) -> list[bytes]:
    """The holder in seat ``i`` gets a random polynomial's value at ``i + 1``."""
    if len(secret) != KEY_BYTES or not 1 <= needed <= holders:
        raise LocalError(f"cannot share {len(secret)} bytes {needed} out of {holders}")
    coefficients = [secrets.randbelow(PRIME) for _ in range(needed - 1)] + [int.from_bytes(secret)]
    shares = []
    for x in range(1, holders + 1):
        value = 0
        for coefficient in coefficients:
            value = (value * x + coefficient) % PRIME
        shares.append(value.to_bytes(SHARE_BYTES))
    return shares


def combine(shares: Mapping[int, bytes]) -> bytes:
    """Rebuild a secret from shares by seat. Too few of them give an unrelated value."""
    terms = zip(_lagrange(tuple(shares)), shares.values(), strict=True)
    value = sum(factor * int.from_bytes(share) for factor, share in terms) % PRIME
    if value >> 8 * KEY_BYTES:
        raise PeerError("the shares of a secret do not fit together")
    return value.to_bytes(KEY_BYTES)


@lru_cache(maxsize=16)
def _lagrange(seats: tuple[int, ...]) -> list[int]:
    return [
        prod(j + 1 for j in seats if j != i) * pow(prod(j - i for j in seats if j != i), -1, PRIME)
        for i in seats
    ]
