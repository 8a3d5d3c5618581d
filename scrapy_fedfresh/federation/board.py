"""The shared storage through which members talk, in Redis or in memory, and a member's client.

Nothing read from a board is trusted.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from math import ceil
from typing import Any, Protocol

import redis
from redis.exceptions import RedisClusterException

from scrapy_fedfresh.federation.checkpoint import Checkpoint
from scrapy_fedfresh.federation.crypto import digest_of
from scrapy_fedfresh.federation.events import Listener, Problem, Traffic
from scrapy_fedfresh.federation.mailbox import Mailbox
from scrapy_fedfresh.federation.messages import Call, Hello, PeerError
from scrapy_fedfresh.federation.parameters import Introduced, Parameters
from scrapy_fedfresh.storage.redis.client import Client

# A board gives empty bytes in place of a larger value, and no more items at once than these.
MOST_BYTES = 128 * 1024
MOST_FRAMES = 64
MOST_FIELDS = 1024

_MOST_FEEDS = 4096


class BoardError(Exception):
    """The board is unreachable, or refuses."""


class Board(Protocol):
    """Tables of named fields, and feeds that only grow. A write renews its key's lifetime."""

    def put(self, table: str, fields: Mapping[bytes, bytes], ttl_s: float) -> None:
        """Set the fields, all or none."""

    def get(self, table: str, names: Sequence[bytes]) -> list[bytes]:
        """Return each field's value, which is empty if it is not set."""

    def names(self, table: str) -> list[bytes]: ...

    def remove(self, table: str, names: Sequence[bytes]) -> None: ...

    def append(self, feed: str, frame: bytes, ttl_s: float) -> None: ...

    def read(self, feed: str, start: int) -> list[bytes]:
        """Return the frames that follow the first ``start``."""

    def ahead_s(self, now: float) -> float:
        """Return how far a clock that shows this time is ahead of the board's."""


class MemoryBoard:
    """A board for members on one thread. Having no clock, it forgets its oldest feeds instead."""

    def __init__(self) -> None:
        self.tables: dict[str, dict[bytes, bytes]] = {}
        self.feeds: dict[str, list[bytes]] = {}

    def put(self, table: str, fields: Mapping[bytes, bytes], ttl_s: float) -> None:
        self.tables.setdefault(table, {}).update(fields)

    def get(self, table: str, names: Sequence[bytes]) -> list[bytes]:
        return [_capped(self.tables.get(table, {}).get(name, b"")) for name in names]

    def names(self, table: str) -> list[bytes]:
        return list(self.tables.get(table, {}))[:MOST_FIELDS]

    def remove(self, table: str, names: Sequence[bytes]) -> None:
        for name in names:
            self.tables.get(table, {}).pop(name, None)

    def append(self, feed: str, frame: bytes, ttl_s: float) -> None:
        self.feeds.setdefault(feed, []).append(frame)
        if len(self.feeds) > _MOST_FEEDS:
            del self.feeds[next(iter(self.feeds))]

    def read(self, feed: str, start: int) -> list[bytes]:
        return list(map(_capped, self.feeds.get(feed, [])[start : start + MOST_FRAMES]))

    def ahead_s(self, now: float) -> float:
        return 0.0


def _capped(value: bytes) -> bytes:
    return value if len(value) <= MOST_BYTES else b""


PREFIX = "fedfresh:federation:"

# Scripts, so that no key is ever left without a lifetime and nothing oversized is ever sent.
_WRITE = """
redis.call(ARGV[1], KEYS[1], unpack(ARGV, 3))
redis.call('EXPIRE', KEYS[1], ARGV[2])
"""
_GET = f"""
local values = {{}}
for i, name in ipairs(ARGV) do
  local fits = redis.call('HSTRLEN', KEYS[1], name) <= {MOST_BYTES}
  values[i] = fits and redis.call('HGET', KEYS[1], name) or ''
end
return values
"""
_NAMES = f"""
if redis.call('HLEN', KEYS[1]) > {MOST_FIELDS} then
  return redis.error_reply('ERR ' .. KEYS[1] .. ' has more than {MOST_FIELDS} fields')
end
local names = {{}}
for _, name in ipairs(redis.call('HKEYS', KEYS[1])) do
  if #name <= 64 then names[#names + 1] = name end
end
return names
"""
_TIME = "return redis.call('TIME')"
_READ = f"""
local frames = redis.call('LRANGE', KEYS[1], ARGV[1], ARGV[2])
for i, frame in ipairs(frames) do
  if #frame > {MOST_BYTES} then frames[i] = '' end
end
return frames
"""


class RedisBoard:
    """Each operation touches one key, so that it also runs on Redis Cluster."""

    def __init__(self, client: redis.Redis | Client) -> None:
        self._client: Any = client
        self._scripts = {
            source: self._client.register_script(source)
            for source in (_WRITE, _GET, _NAMES, _READ, _TIME)
        }

    def put(self, table: str, fields: Mapping[bytes, bytes], ttl_s: float) -> None:
        self._run(_WRITE, table, "HSET", ceil(ttl_s), *chain.from_iterable(fields.items()))

    def get(self, table: str, names: Sequence[bytes]) -> list[bytes]:
        return self._fetch(_GET, table, *names, count=len(names))

    def names(self, table: str) -> list[bytes]:
        return self._fetch(_NAMES, table)

    def remove(self, table: str, names: Sequence[bytes]) -> None:
        with _as_board_error():
            self._client.hdel(PREFIX + table, *names)

    def append(self, feed: str, frame: bytes, ttl_s: float) -> None:
        self._run(_WRITE, feed, "RPUSH", ceil(ttl_s), frame)

    def read(self, feed: str, start: int) -> list[bytes]:
        return self._fetch(_READ, feed, start, start + MOST_FRAMES - 1)

    def ahead_s(self, now: float) -> float:
        seconds, _ = self._fetch(_TIME, "time", count=2)
        if not (seconds.isdigit() and len(seconds) < 12):
            raise BoardError("Redis gave a time that is no number")
        return now - int(seconds)

    def _run(self, source: str, key: str, *args: bytes | str | int) -> Any:
        with _as_board_error():
            return self._scripts[source](keys=[PREFIX + key], args=args)

    def _fetch(
        self, source: str, key: str, *args: bytes | int, count: int | None = None
    ) -> list[bytes]:
        reply = self._run(source, key, *args)
        is_list = isinstance(reply, list) and all(isinstance(item, bytes) for item in reply)
        if not is_list or count not in (None, len(reply)):
            raise BoardError("Redis gave a reply of the wrong shape")
        return list(reply)


@contextmanager
def _as_board_error() -> Iterator[None]:
    try:
        yield
    except (redis.RedisError, RedisClusterException, OSError) as error:
        raise BoardError(f"{type(error).__name__}: {error}") from error


# The head and the call's id are a few bytes that change when the checkpoint and the call do.
_HEAD, _CHECKPOINT, _CALL_ID, _CALL = b"h", b"checkpoint", b"p", b"call"
# Long enough for nodes that run monthly from cron to find the last checkpoint.
_TABLE_TTL_S = 90 * 86400
_FEED_TTL_STAGES = 30


def call_id_of(call: Introduced[Call]) -> bytes:
    return digest_of(call.frame)[:6]


class BoardClient:
    """Knows where a federation's entries are on the board, and reports the bytes that pass."""

    def __init__(self, board: Board, parameters: Parameters, emit: Listener) -> None:
        self._board = board
        self._parameters = parameters
        self._emit = emit
        federation = digest_of(parameters.admission.federation.encode()).hex()[:12]
        # All who name the federation share this table, so that they can tell why they differ.
        self._members_table = f"{federation}:members"
        self._state_table = f"{federation}:{parameters.digest.hex()[:12]}"
        self._ready_table = f"{self._state_table}:ready"
        self._hello = parameters.release + parameters.introduce(Hello(), b"")
        self._admitted: set[bytes] = set()
        self._refused: dict[bytes, str] = {}

    def register(self) -> None:
        self._put(self._members_table, {self._parameters.identity.name: self._hello})

    def unregister(self, names: Sequence[bytes]) -> None:
        self._admitted -= set(names)
        self._remove(self._members_table, names)
        self._remove(self._ready_table, names)

    def announce(self, *, ready: bool) -> None:
        """Say whether this node would take a seat in a round."""
        own = self._parameters.identity.name
        if ready:
            self._put(self._ready_table, {own: b"1"})
        else:
            self._remove(self._ready_table, [own])

    def ready(self) -> set[bytes]:
        """Return who would take a seat, as this node would. It only says when to call."""
        listed, own = self._names(self._ready_table), self._parameters.identity.name
        if own not in listed:
            self.announce(ready=True)
        return {*listed, own}

    def present(self) -> set[bytes]:
        """Return the names of the registered members, and say why others do not count."""
        listed = self._names(self._members_table)
        own = self._parameters.identity.name
        if own not in listed:
            self.register()
        self._admitted &= set(listed)
        reported, self._refused = self._refused, {}
        unknown = [name for name in listed if name != own and name not in self._admitted]
        for start in range(0, len(unknown), MOST_FRAMES):
            names = unknown[start : start + MOST_FRAMES]
            for name, hello in zip(names, self._get(self._members_table, names), strict=True):
                try:
                    if hello and self._check_hello(name, hello) == name:
                        self._admitted.add(name)
                except PeerError as error:
                    self._refused[name] = str(error)
        for name, reason in self._refused.items():
            if reported.get(name) != reason:
                self._emit(Problem(f"Sitting out rounds with another node: {reason}"))
        return self._admitted | {own}

    def head(self) -> bytes:
        return self._get(self._state_table, [_HEAD])[0]

    def call_id(self) -> bytes:
        return self._get(self._state_table, [_CALL_ID])[0]

    def checkpoint(self) -> Checkpoint:
        (sealed,) = self._get(self._state_table, [_CHECKPOINT])
        record = self._parameters.admission.unseal(self._parameters.identity, sealed)
        checkpoint = Checkpoint.from_record(self._parameters, record)
        checkpoint.verify(self._parameters)
        return checkpoint

    def post_checkpoint(self, checkpoint: Checkpoint) -> None:
        sealed = self._parameters.admission.seal(checkpoint.record(self._parameters))
        self._put(self._state_table, {_HEAD: checkpoint.head, _CHECKPOINT: sealed})

    def ask_for_checkpoint(self) -> None:
        """Remove the head, which makes members post their checkpoint again."""
        self._remove(self._state_table, [_HEAD])

    def call(self) -> Introduced[Call]:
        (frame,) = self._get(self._state_table, [_CALL])
        return self._parameters.verify_introduction(Call, frame, b"")

    def post_call(self, call: Introduced[Call]) -> None:
        self._put(self._state_table, {_CALL_ID: call_id_of(call), _CALL: call.frame})

    def close_call(self, call: Introduced[Call]) -> None:
        if self.call_id() == call_id_of(call):
            self._remove(self._state_table, [_CALL_ID])

    def collect(self, mail: Mailbox) -> None:
        for topic, start in mail.cursors.items():
            frames = self._board.read(self._feed(mail, topic), start)
            mail.cursors[topic] += len(frames)
            self._emit(Traffic(received=sum(map(len, frames))))
            for frame in frames:
                mail.deliver(frame)

    def dispatch(self, mail: Mailbox) -> None:
        outbox, mail.outbox = mail.outbox, []
        for topic, frame in outbox:
            self._board.append(self._feed(mail, topic), frame, _FEED_TTL_STAGES * mail.stage_s)
            self._emit(Traffic(sent=len(frame)))

    def _check_hello(self, name: bytes, hello: bytes) -> bytes:
        ours = self._parameters.release
        theirs, frame = hello[: len(ours)], hello[len(ours) :]
        if theirs[:2] != ours[:2]:
            raise PeerError(
                f"node {name.hex()} speaks protocol version {int.from_bytes(theirs[:2])} and this "
                f"one version {int.from_bytes(ours[:2])}; install the same release on both"
            )
        if theirs != ours:
            raise PeerError(
                f"node {name.hex()} has another model schema; install the same release on both"
            )
        return self._parameters.verify_introduction(Hello, frame, b"").name

    def _feed(self, mail: Mailbox, topic: str) -> str:
        return f"{self._state_table}:round:{mail.context.hex()[:16]}:{topic}"

    def _put(self, table: str, fields: Mapping[bytes, bytes]) -> None:
        self._board.put(table, fields, _TABLE_TTL_S)
        self._emit(Traffic(sent=sum(map(len, chain(fields, fields.values())))))

    def _get(self, table: str, names: Sequence[bytes]) -> list[bytes]:
        values = self._board.get(table, names)
        self._emit(Traffic(sent=sum(map(len, names)), received=sum(map(len, values))))
        return values

    def _names(self, table: str) -> list[bytes]:
        names = self._board.names(table)
        self._emit(Traffic(received=sum(map(len, names))))
        return names

    def _remove(self, table: str, names: Sequence[bytes]) -> None:
        if names:
            self._board.remove(table, names)
            self._emit(Traffic(sent=sum(map(len, names))))
