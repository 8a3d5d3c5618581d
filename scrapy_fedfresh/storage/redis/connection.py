"""A connection to Redis that waits out whatever waiting can mend."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, sleep
from typing import Any, TypeVar

from redis import Redis, RedisCluster, exceptions
from redis.connection import SSLConnection

from scrapy_fedfresh.errors import AwayError, StateError

logger = logging.getLogger(__name__)
T = TypeVar("T")

START_PATIENCE_S = 10.0
PATIENCE_S = 600.0
CLOSING_PATIENCE_S = 5.0
PAUSE_S = 0.25

_ERRORS = (exceptions.RedisError, exceptions.RedisClusterException, OSError)
_REFUSALS = (
    exceptions.AuthenticationError,
    exceptions.AuthenticationWrongNumberOfArgsError,
    exceptions.NoPermissionError,
)
_ABSENCES = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ClusterError,
    exceptions.TryAgainError,
    exceptions.RedisClusterException,
    OSError,
)
_PASSING = ("BUSY", "MISCONF", "NOREPLICAS", "MASTERDOWN", "CLUSTERDOWN", "TRYAGAIN")
_CLUSTER_OPTIONS = (
    "host",
    "port",
    "username",
    "password",
    "credential_provider",
    "ssl_",
    "socket_timeout",
    "socket_connect_timeout",
)


class RedisLink:
    def __init__(self, client: Redis) -> None:
        options = client.get_connection_kwargs()
        self.address = (
            options.get("path") or f"{options.get('host', 'localhost')}:{options.get('port', 6379)}"
        )
        self._password = options.get("password")
        self._closing = threading.Event()
        self.patience_s = START_PATIENCE_S
        self.client: Any = client
        self.client = self.call(lambda: clustered(client))

    def call(self, command: Callable[[], T]) -> T:
        """Run a command, which must be safe to repeat."""
        failing_since = None
        while True:
            try:
                result = command()
            except _ERRORS as error:
                trouble = self._explain(error)
                if failing_since is None:
                    failing_since = monotonic()
                    logger.warning("%s Waiting for it.", trouble)
                patience_s = CLOSING_PATIENCE_S if self._closing.is_set() else self.patience_s
                if monotonic() - failing_since > patience_s:
                    raise AwayError(
                        f"{trouble} Giving up. The next run resumes from what Redis has stored."
                    ) from None
                sleep(PAUSE_S)
            else:
                if failing_since is not None:
                    logger.info("Redis at %s is back.", self.address)
                return result

    def grow_impatient(self) -> None:
        self._closing.set()

    def review(self) -> None:
        """Refuse a server that is too old, and warn of settings under which it may lose pages."""
        info, config = {}, {}
        with suppress(*_ERRORS):  # hosted servers often hide both
            info = self._first_node(self.client.info())
            config = self._first_node(self.client.config_get("save"))
        version = str(info.get("redis_version", "7"))
        if version.partition(".")[0] in set("123456"):
            raise StateError(f"Redis at {self.address} is version {version}. Use 7 or later.")
        if info.get("maxmemory") and str(info.get("maxmemory_policy")).startswith("allkeys"):
            logger.warning(
                "Redis at %s may evict the frontier's keys (maxmemory-policy is %s). "
                "Set that to noeviction.",
                self.address,
                info["maxmemory_policy"],
            )
        if info.get("aof_enabled") == 0 and config.get("save") == "":
            logger.warning(
                "Redis at %s keeps nothing on disk, so a restart would lose the frontier. "
                "Set appendonly to yes.",
                self.address,
            )

    def _first_node(self, answer: dict[str, Any]) -> dict[str, Any]:
        """A cluster may answer for each of its nodes."""
        by_node = answer and all(isinstance(value, dict) for value in answer.values())
        return dict(next(iter(answer.values())) if by_node else answer)

    def _explain(self, error: Exception) -> str:
        """Describe trouble that may pass, and raise for any other."""
        text = str(error).replace(self._password, "***") if self._password else str(error)
        where, text = f"Redis at {self.address}", text.rstrip(".")
        if isinstance(error, _REFUSALS):
            raise StateError(
                f"{where} refused the password or user ({text}). Check REDIS_URL and REDIS_PARAMS."
            ) from None
        if isinstance(error, exceptions.OutOfMemoryError):
            return f"{where} is out of memory. Raise its maxmemory."
        if isinstance(error, exceptions.ReadOnlyError):
            # After a failover, a new connection to the same name may reach the new primary.
            with suppress(AttributeError):
                self.client.connection_pool.disconnect()
            return f"{where} is a read-only replica. Use the primary."
        if isinstance(error, _ABSENCES) or text.startswith(_PASSING):
            return f"{where} is unreachable or not ready ({text})."
        raise StateError(f"{where} could not use the frontier: {text}.") from None


def clustered(client: Redis) -> Any:
    """Return a cluster's client if this is one of its nodes, or else the same client."""
    if isinstance(client, RedisCluster):
        return client
    client.ping()
    try:
        info: Any = client.info("cluster")
    except exceptions.ResponseError:
        return client
    if not info.get("cluster_enabled"):
        return client
    options = client.get_connection_kwargs().items()
    return RedisCluster(
        ssl=issubclass(client.connection_pool.connection_class, SSLConnection),
        **{name: value for name, value in options if name.startswith(_CLUSTER_OPTIONS)},
    )
