"""How far a node has read other members' notices, and what they have done for it."""

from msgspec import Struct, field

from scrapy_fedfresh.storage.schema import Document


class Greeting(Struct, array_like=True):
    """Another member's word that it crawls a host."""

    at: float
    keys: list[int]  # of a few of its pages


class HostFeeds(Struct):
    """A host has a feed of batches for each day."""

    read: dict[int, list[int]] = {}  # a digest of each batch, for the days that are still open
    own: list[int] = []  # the digests of those that this node has posted, and not yet come to
    greetings: list[Greeting] = []
    greeted_at: float = 0.0


class NoticeTally(Struct):
    sent: int = 0
    read: int = 0
    dropped: dict[str, int] = {}  # batches, by what was wrong with them
    bytes_sent: int = 0
    bytes_read: int = 0
    spared: float = 0.0  # fetches, by an estimate
    learned: int = 0  # changes


class NoticeRecord(Struct):
    circle: bytes = b""  # a digest of the key and the setting for which the feeds were read
    hosts: dict[int, HostFeeds] = {}
    members: int = 0
    tally: NoticeTally = field(default_factory=NoticeTally)


NOTICES = Document("notices", NoticeRecord, "record of notices")
