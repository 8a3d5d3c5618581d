"""The key for notices, which all members hold and the board never sees."""

from contextlib import suppress

from scrapy_fedfresh.federation.admission import CARD_BYTES, Admission
from scrapy_fedfresh.federation.board import Board, BoardError
from scrapy_fedfresh.federation.crypto import KEY_BYTES, digest_of, new_key
from scrapy_fedfresh.federation.identity import Identity, is_signed
from scrapy_fedfresh.federation.messages import PeerError

KEY_TTL_S = 365 * 86_400


def circle_key(admission: Admission, identity: Identity, board: Board) -> bytes:
    """A secret gives the key. With a roster, it is the first that a member has sent to all.

    Each list of members has a key of its own, so a node that is struck off reads no further.
    """
    if admission.common_key:
        return admission.common_key
    feed = f"circle:{admission.members_digest.hex()[:24]}"
    if key := _first_key(admission, identity, board, feed):
        return key
    key = new_key()
    signed = admission.card(identity.public) + key + identity.sign(_statement(feed, key))
    board.append(feed, admission.seal(signed), KEY_TTL_S)
    if key := _first_key(admission, identity, board, feed):
        return key
    raise BoardError("Redis does not keep the key for notices, or this node is not in the roster")


def _first_key(admission: Admission, identity: Identity, board: Board, feed: str) -> bytes:
    for frame in board.read(feed, 0):
        with suppress(PeerError):
            plain = admission.unseal(identity, frame)
            public, rest = admission.check(plain[:CARD_BYTES]), plain[CARD_BYTES:]
            if is_signed(public, rest[KEY_BYTES:], _statement(feed, rest[:KEY_BYTES])):
                return rest[:KEY_BYTES]
    return b""


def _statement(feed: str, key: bytes) -> bytes:
    return digest_of(b"fedfresh key for notices", feed.encode(), key)
