"""Sends each command once, to the server or the node of a cluster that has its key.

redis-py's own clients retry for minutes, and its cluster client holds up every thread while it
looks for a node that is away. Here a command fails within one timeout, and ``RedisLink`` decides
how long to go on trying. Only redis-py's connections are used, with the options of a given client.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha1
from time import monotonic
from typing import Any

from redis import Redis, RedisCluster, exceptions
from redis.commands import CoreCommands
from redis.crc import key_slot

# A shorter one notices a failover sooner, but gives up on commands that are merely slow.
TIMEOUT_S = 3.0
TIMEOUTS = {"socket_timeout": TIMEOUT_S, "socket_connect_timeout": TIMEOUT_S}
# For this long after a timeout, a node is not tried, so that callers do not each wait in turn.
SHUNNED_S = 1.0
MOST_REDIRECTIONS = 5
KEYS_PER_SCAN = 5000
# The timeout is for each piece that is sent, so a large command can cross a slow network.
PIECE_BYTES = 2**18

ABSENCES = (exceptions.ConnectionError, exceptions.TimeoutError, exceptions.RedisClusterException)
# Options that belong to another client's retries, cache or protocol, by how their names start.
_FOREIGN = ("retry", "cache", "maint", "orig_", "oss_", "himport", "metadata", "legacy", "parser")
_KEYLESS = ("PING", "TIME", "INFO", "CONFIG", "CLUSTER", "SCRIPT")


@dataclass(eq=False)
class _Node:
    address: dict[str, Any]  # as options of a connection
    idle: list[Any] = field(default_factory=list)
    breaks: int = 0  # after each, another process may answer at the address
    passed_at: float = 0.0  # when it last failed, or was asked in place of one that had
    shunned_until: float = 0.0

    def disconnect(self) -> None:
        with suppress(IndexError):
            while True:
                self.idle.pop().disconnect()


class Client(CoreCommands):
    """Takes commands whose keys share a slot, from any thread. Its answers are never decoded."""

    _event_dispatcher: Any = None

    def __init__(self, make: Callable[[], Any]) -> None:
        """``make`` returns a client of redis-py. If that needs a server, it may be called again."""
        self._make = make
        self._given: Any = None
        self._parser = Redis(protocol=2)  # it never connects
        self._options: dict[str, Any] = {}
        self._nodes: dict[tuple[str, int] | None, _Node] = {}
        self._owners: dict[int, _Node] = {}
        self._doubted: set[int] = set()  # slots whose node has failed, so that another is asked
        self._is_known = self._is_cluster = False
        self.address = "the address in the settings"
        with suppress(*ABSENCES):
            self._adopt()

    @property
    def password(self) -> str | None:
        return self._options.get("password")

    def execute_command(self, *args: Any, near: str | None = None, **options: Any) -> Any:
        """A command without a key goes to the node that has the key ``near``, or to any."""
        if args[0].startswith("EVAL"):
            near = args[3] if args[2] else near
        elif not args[0].startswith(_KEYLESS):
            near = args[1]
        return self._route(near, args, options)[0]

    def scan_hash(self, key: str, cursor: int, count: int) -> tuple[object, int, dict[Any, Any]]:
        """Return who answered, and the answer. A cursor means nothing to any other."""
        (cursor, found), server = self._route(key, ("HSCAN", key, cursor, "COUNT", count), {})
        return server, cursor, found

    def find_keys(self, pattern: str) -> set[bytes]:
        """Return the keys that match, from every primary of a cluster."""
        self._route(None, ("TIME",), {})  # which learns of the nodes
        keys: set[bytes] = set()
        for node in set(self._owners.values()) or {self._any_node()}:
            cursor = None
            while cursor != 0:
                command = ("SCAN", cursor or 0, "MATCH", pattern, "COUNT", KEYS_PER_SCAN)
                cursor, found = self._send(node, command, {})
                keys.update(found)
        return keys

    def register_script(self, script: Any) -> Any:
        digest = sha1(script.encode(), usedforsecurity=False).hexdigest().encode()

        def run(keys: Sequence[Any] = (), args: Sequence[Any] = ()) -> Any:
            try:
                return self.execute_command("EVALSHA", digest, len(keys), *keys, *args)
            except exceptions.NoScriptError:  # EVAL loads it too, and needs no right to SCRIPT
                return self.execute_command("EVAL", script, len(keys), *keys, *args)

        return run

    def close(self) -> None:
        """Close the connections that are not in use. A further command opens one again."""
        for node in list(self._nodes.values()):
            node.disconnect()
        manager = getattr(getattr(self._given, "connection_pool", None), "sentinel_manager", None)
        for sentinel in manager.sentinels if manager else ():
            sentinel.close()

    def _adopt(self) -> None:
        given = self._make()
        self._remap: Any = None
        if isinstance(given, RedisCluster):
            nodes = list(given.nodes_manager.nodes_cache.values())
            self._remap = given.nodes_manager.address_remap
            pool = given.get_redis_connection(nodes[0]).connection_pool
            own = {"redis_connect_func": given.user_on_connect_func}
            self._nodes = {(x.host, x.port): _Node({"host": x.host, "port": x.port}) for x in nodes}
            given.close()
        else:
            pool, own, self._nodes = given.connection_pool, {}, {None: _Node({})}
        options = {x: y for x, y in pool.connection_kwargs.items() if not x.startswith(_FOREIGN)}
        options |= {name: options.get(name) or seconds for name, seconds in TIMEOUTS.items()}
        self._options = options | own | {"decode_responses": False, "protocol": 2}
        self._connection_class = pool.connection_class
        if service := getattr(pool, "service_name", None):
            self.address = f"Sentinel's service {service!r}"
        else:
            host, port = options.get("host", "localhost"), options.get("port", 6379)
            self.address = options.get("path") or f"{host}:{port}"
        self._given = given  # Sentinel's connections refer to its pool only weakly

    def _route(self, key: Any, args: Sequence[Any], options: dict[str, Any]) -> tuple[Any, object]:
        if not self._is_known:
            if self._given is None:
                self._adopt()
            self._read_slots(self._any_node())
            self._is_known = True
        slot = _slot(key) if self._is_cluster else -1
        is_doubted, asking = slot in self._doubted or slot not in self._owners, False
        node = self._any_node() if is_doubted else self._owners[slot]
        if slot in self._doubted:  # the others take turns, in case one has yet to hear the news
            self._doubted.discard(slot)
            node.passed_at = monotonic()
        for _ in range(MOST_REDIRECTIONS):
            try:
                answer = self._send(node, args, options, asking=asking)
            except ABSENCES:
                self._doubted.add(slot)
                raise
            except exceptions.ResponseError as error:
                if not (redirection := _redirection(error)):
                    raise
                kind, host, port = redirection
                asking, slot = kind == "ASK", _slot(key)
                if not asking:
                    self._read_slots(node)
                node = self._node_at(host, port, node)
                if not asking:
                    self._is_cluster, self._owners[slot] = True, node
            else:
                if is_doubted and not (asking or args[0].startswith(_KEYLESS)) and slot >= 0:
                    self._owners[slot] = node  # it may be the replica that has taken over
                return answer, (node, node.breaks)
        raise exceptions.ClusterError("The nodes disagree on which has the slot")

    def _send(
        self, node: _Node, args: Sequence[Any], options: dict[str, Any], *, asking: bool = False
    ) -> Any:
        if node.shunned_until and monotonic() < node.shunned_until:
            raise exceptions.TimeoutError("It has just failed to answer")
        try:
            connection, is_new = node.idle.pop(), False
        except IndexError:
            connection, is_new = self._connection_class(**self._options | node.address), True
        try:
            if is_new:
                connection.connect()
            if asking:
                connection.send_command("ASKING")
                connection.read_response()
            connection.send_packed_command(_pieces(connection.pack_command(*args)))
            answer = self._parser.parse_response(connection, args[0], **options)  # type: ignore[no-untyped-call]
        except (*ABSENCES, exceptions.ReadOnlyError) as error:
            # After a failover, a new connection to the same name may reach the new primary.
            connection.disconnect()
            node.disconnect()
            node.breaks, node.passed_at = node.breaks + 1, monotonic()
            if isinstance(error, exceptions.TimeoutError):
                node.shunned_until = monotonic() + SHUNNED_S
            elif not is_new:  # servers close connections that have been idle
                return self._send(node, args, options, asking=asking)
            raise
        except exceptions.ResponseError:
            if is_new:  # it may have been refused halfway through its greeting
                connection.disconnect()
            else:
                node.idle.append(connection)
            raise
        node.idle.append(connection)
        return answer

    def _read_slots(self, node: _Node) -> None:
        """Learn of a cluster's other nodes, which are all there is to ask if this one dies."""
        try:
            ranges = self._send(node, ("CLUSTER", "SLOTS"), {})
        except exceptions.ResponseError:  # it is no cluster, or its redirections will have to do
            return
        for first, last, *servers in ranges:
            nodes = [self._node_at((x[0] or b"").decode(), x[1], node) for x in servers]
            self._owners |= dict.fromkeys(range(first, last + 1), nodes[0])
        self._is_cluster = True
        if None in self._nodes:  # it is one of them under another name, and so the last to ask
            self._nodes[None].passed_at = monotonic()

    def _node_at(self, host: str, port: int, source: _Node) -> _Node:
        """A node that names no host means its own."""
        host = host or (self._options | source.address).get("host", "localhost")
        host, port = self._remap((host, port)) if self._remap else (host, port)
        if (host, port) not in self._nodes:
            self._nodes[host, port] = _Node({"host": host, "port": port})
        return self._nodes[host, port]

    def _any_node(self) -> _Node:
        return min(list(self._nodes.values()), key=lambda node: node.passed_at)


def _slot(key: str | bytes | None) -> int:
    return -1 if key is None else key_slot(key.encode() if isinstance(key, str) else key)


def _redirection(error: exceptions.ResponseError) -> tuple[str, str, int] | None:
    if isinstance(error, exceptions.AskError):
        return "MOVED" if isinstance(error, exceptions.MovedError) else "ASK", *error.node_addr
    match str(error).split():  # as redis-py 5 reports it
        case ["MOVED" | "ASK" as kind, _, address]:
            host, _, port = address.rpartition(":")
            return kind, host, int(port)
    return None


def _pieces(parts: Sequence[bytes]) -> Iterator[memoryview]:
    for part in parts:
        for start in range(0, len(part), PIECE_BYTES):
            yield memoryview(part)[start : start + PIECE_BYTES]
