"""A node's long-term keys, and the file that keeps them."""

import base64
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from scrapy_fedfresh.errors import StateError
from scrapy_fedfresh.federation.crypto import KEY_BYTES, KeyPair, derive_key, digest_of, new_key
from scrapy_fedfresh.storage.files import keep_private, make_folder

NAME_BYTES = 8
SIGNATURE_BYTES = 64

_FILE_VERSION = 1
_FILE = re.compile(rb"fedfresh-identity (\d{1,9})\s+(.*?)\s*", re.DOTALL)
_ROSTER_PREFIX = "fedfresh1:"
_CHECK_BYTES = 2


class Identity:
    """An Ed25519 key to sign with, and an X25519 key to be sent checkpoints under."""

    def __init__(self, seed: bytes) -> None:
        self._seed = seed
        self._signing = Ed25519PrivateKey.from_private_bytes(derive_key(seed, b"signing"))
        self.public = self._signing.public_key().public_bytes_raw()
        self.name = name_of(self.public)
        self.box = KeyPair(derive_key(seed, b"box"))

    @classmethod
    def generate(cls) -> "Identity":
        return cls(new_key())

    @classmethod
    def load_or_create(cls, path: str | os.PathLike[str]) -> "Identity":
        path = Path(path)
        try:
            if not path.exists():
                _create(path)
            keep_private(path.parent)
            return cls(_read_seed(path))
        except OSError as error:
            raise StateError(f"Cannot use the key file {path}: {error}") from error

    def derive(self, label: str) -> "Identity":
        """Return a separate identity, the same one each time for the same label."""
        return Identity(derive_key(self._seed, b"identity", label.encode()))

    def sign(self, statement: bytes) -> bytes:
        return self._signing.sign(statement)

    def roster_line(self) -> str:
        return (
            _ROSTER_PREFIX
            + base64.urlsafe_b64encode(_checked(self.public + self.box.public)).decode()
        )


def name_of(public: bytes) -> bytes:
    """Return the short name by which messages and logs refer to a node."""
    return public[:NAME_BYTES]


def is_signed(public: bytes, signature: bytes, statement: bytes) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(public).verify(signature, statement)
    except (InvalidSignature, ValueError):
        return False
    return True


def parse_roster_key(text: str) -> tuple[bytes, bytes]:
    """Return the signing and the encryption key in what ``roster_line`` printed."""
    raw = base64.b64decode(text.removeprefix(_ROSTER_PREFIX), altchars=b"-_", validate=True)
    if not text.startswith(_ROSTER_PREFIX) or raw != _checked(raw[: 2 * KEY_BYTES]):
        raise ValueError("not a roster key")
    return raw[:KEY_BYTES], raw[KEY_BYTES : 2 * KEY_BYTES]


def _checked(key: bytes) -> bytes:
    """Append a checksum, so that a damaged key is an error and not another identity."""
    return key + digest_of(key)[:_CHECK_BYTES]


def _create(path: Path) -> None:
    make_folder(path.parent)
    # The file is born with mode 0600. A link, unlike a rename, never replaces a rival's key.
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=f".{path.name}.") as temporary:
        temporary.write(f"fedfresh-identity {_FILE_VERSION}\n{_checked(new_key()).hex()}\n")
        temporary.flush()
        os.fsync(temporary.fileno())
        with suppress(FileExistsError):
            os.link(temporary.name, path)


def _read_seed(path: Path) -> bytes:
    match = _FILE.fullmatch(path.read_bytes())
    if os.name == "posix" and path.stat().st_mode & 0o077:
        raise StateError(f"The key file {path} is open to other users. Run: chmod 600 {path}")
    if match and int(match[1]) > _FILE_VERSION:
        raise StateError(f"The key file {path} is from a newer scrapy-fedfresh. Upgrade to use it.")
    if match and re.fullmatch(rb"[0-9a-f]{68}", match[2]):
        raw = bytes.fromhex(match[2].decode())
        if raw == _checked(raw[:KEY_BYTES]):
            return raw[:KEY_BYTES]
    raise StateError(
        f"The key file {path} is damaged. Restore it, or move it away to get a new identity."
    )
