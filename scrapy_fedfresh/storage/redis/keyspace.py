"""The keys of one state in Redis: their names and layout, the scripts, and what may be amiss."""

import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import msgpack
from redis.exceptions import ResponseError

from scrapy_fedfresh.errors import AwayError, StateError
from scrapy_fedfresh.storage import migrations
from scrapy_fedfresh.storage.migrations import Conversion
from scrapy_fedfresh.storage.redis.connection import RedisLink

# For each script, the files that come before it, and the keys that every call of it declares.
_SCRIPTS = {
    "commit": ("common writes rows workers", "workers leases journal orders"),
    "lease": ("common writes workers", "workers leases journal details"),
    "turn": ("common writes", "turns rests"),
    "post": ("common writes", "orders"),
    "migrate": ("common writes", "workers details documents copies"),
    "find": ("common rows", "details"),
    "mail": ("common", "mail"),
}
_FAULT = re.compile(r"FRONTIER \[(.*?)\] \[(.*?)\]")
# What a script meets in a key that holds something else than it should.
_MALFORMED = re.compile(r"WRONGTYPE|user_script:\d+:")
_PASSING_FAULTS = {
    "vanished": "has vanished: it was deleted or evicted, or Redis restarted without its data",
    "rolled back": "has lost recent writes, as after a failover or a restart from an old snapshot",
}


class UndeclaredKeyError(StateError):
    """A script needs a key that its call did not name. It has written nothing."""


class Part(NamedTuple):
    """The heads or the tails of rows. They lie end to end in numbered strings."""

    prefix: str
    start: int  # within a row
    size: int
    per_key: int

    def names(self, rows: int) -> list[str]:
        return [f"{self.prefix}:{number}" for number in range(-(-rows // self.per_key))]

    def spans(self, first: int, end: int) -> Iterator[tuple[str, int, slice]]:
        """Yield the key and offset of each run of these rows, and its place among them."""
        for number in range(first // self.per_key, -(-end // self.per_key)):
            base = number * self.per_key
            low, high = max(first, base), min(end, base + self.per_key)
            offset = (low - base) * self.size
            yield f"{self.prefix}:{number}", offset, slice(low - first, high - first)


def parts_of(conversion: Conversion) -> tuple[Part, Part]:
    layout = conversion.layout
    head, tail = layout.head_bytes, conversion.page.itemsize - layout.head_bytes
    return (
        Part("rows", 0, head, layout.rows_per_key),
        Part("tails", head, tail, layout.tails_per_key or layout.rows_per_key),
    )


def stored_states(link: RedisLink) -> list[str]:
    """A state's further shards have a ``#`` in their names, which no state has."""
    keys = link.call(lambda: link.client.find_keys("fedfresh:{*}:meta"))
    matches = (re.fullmatch(rb"fedfresh:\{([\w.+-]+)\}:meta", key) for key in keys)
    return [match[1].decode() for match in matches if match]


class Keyspace:
    def __init__(self, link: RedisLink, state: str) -> None:
        self.link = link
        self.state = state
        self._prefix = f"fedfresh:{{{state}}}:"
        self._scripts = {name: link.client.register_script(source_of(name)) for name in _SCRIPTS}
        self._always = {
            script: [self.key(name).encode() for name in ("meta", *names.split())]
            for script, (_, names) in _SCRIPTS.items()
        }

    @property
    def title(self) -> str:
        return f"The frontier {self.state!r} in Redis at {self.link.address}"

    def key(self, name: str) -> str:
        return self._prefix + name

    def do(self, command: str, name: str, *arguments: Any) -> Any:
        """Call a method of the client on one key."""
        method, key = getattr(self.link.client, command), self.key(name)
        return self.link.call(lambda: self._explaining(method, key, *arguments))

    def run(self, script: str, names: Sequence[str] = (), /, **call: Any) -> dict[bytes, Any]:
        """Run a script, which may use its usual keys and those with these names."""
        keys = self._always[script] + [self.key(name).encode() for name in names]
        # Redis's MessagePack is of the age before bytes and text were told apart.
        arguments = [msgpack.packb(call, use_bin_type=False)]
        packed = self.link.call(lambda: self._explaining(self._scripts[script], keys, arguments))
        answer: dict[bytes, Any] = msgpack.unpackb(packed, raw=True)
        return answer

    def count(self, field: str) -> int:
        with self.readable():
            return int(self.do("hget", "meta", field) or 0)

    def read_meta(self) -> dict[bytes, bytes]:
        """Also take up the layout that the state has at present."""
        meta: dict[bytes, bytes] = self.do("hgetall", "meta")
        self.stored_layout = meta.get(b"layout", b"")
        with self.readable():
            version = int(meta[b"format"]) if meta else 1
            self.shards = int(meta.get(b"shards", 1))
            self.pages = int(meta.get(b"pages", 0))  # as many rows at least
            self.conversion = migrations.conversion_from(self.title, version, self.stored_layout)
        self.parts = parts_of(self.conversion)
        self.sizes = [number for part in self.parts for number in (part.size, part.per_key)]
        return meta

    def has_new_layout(self) -> bool:
        if (self.do("hget", "meta", "layout") or b"") == self.stored_layout:
            return False
        self.read_meta()
        return True

    def row_names(self, new_rows: int = 0) -> list[str]:
        return [name for part in self.parts for name in part.names(self.pages + new_rows)]

    def fault(self, fault: str, name: str = "") -> StateError:
        if fault == "undeclared":
            return UndeclaredKeyError(f"{self.title} has changed under a script, at {name!r}.")
        if fault == "converted":
            return StateError(
                f"{self.title} has been converted by a newer release of scrapy-fedfresh. "
                "The crawl is not complete. Upgrade, and start it again."
            )
        if fault in _PASSING_FAULTS:
            return (AwayError if fault == "rolled back" else StateError)(
                f"{self.title} {_PASSING_FAULTS[fault]}. The crawl is not complete. Start it again "
                f"to go on from what is there, or delete {self.key('*')} and "
                "`scrapy fedfresh load` a dump."
            )
        if fault == "lost":
            return self._ruin(f"has lost its key {self.key(name)}, perhaps by eviction")
        return self._ruin(f"is corrupt ({self.key(name)} holds what it should not)")

    @contextmanager
    def readable(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, LookupError, AttributeError, zlib.error) as error:
            raise self._ruin(f"is corrupt ({error!r})") from error

    def _ruin(self, cause: str) -> StateError:
        of_all_shards = "fedfresh:{" + self.state.partition("#")[0] + "[#}]*"
        return StateError(
            f"{self.title} {cause}, and was left as it is. It cannot be used. Delete all the keys "
            f"{of_all_shards}, or set another FEDFRESH_STATE, and then `scrapy fedfresh load` a "
            "dump or start afresh."
        )

    def _explaining(self, command: Any, *arguments: Any) -> Any:
        try:
            return command(*arguments)
        except ResponseError as error:
            if found := _FAULT.search(str(error)):
                raise self.fault(*found.groups()) from None
            if _MALFORMED.match(str(error)):
                raise self._ruin(f"is corrupt ({str(error).partition(' script: ')[0]})") from None
            raise


@cache
def source_of(script: str) -> str:
    """A script's own first line holds its flags, and so stays first."""

    def read(name: str) -> str:
        return files(__package__).joinpath(f"lua/{name}.lua").read_text()

    flags, _, body = read(script).partition("\n")
    return "\n".join([flags, *map(read, _SCRIPTS[script][0].split()), body])
