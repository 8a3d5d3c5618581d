"""A client class for REDIS_PARAMS that finds the primary through Redis Sentinel."""

from collections.abc import Mapping, Sequence
from typing import Any

from redis import Redis
from redis.backoff import NoBackoff
from redis.connection import SSLConnection, parse_url
from redis.retry import Retry
from redis.sentinel import Sentinel, SentinelConnectionPool

from scrapy_fedfresh.errors import SettingError

PORT = 26379
# Sentinels are asked one after another, so each that is away adds this to a new connection.
TIMEOUT_S = 1.0


class SentinelRedis(Redis):
    """Takes the options of ``redis.Redis`` for the primary, apart from its host and port.

    Each of ``sentinels`` is ``"host:port"`` or a pair. ``sentinel_kwargs`` holds the options of
    the connections to them, such as their own password.
    """

    def __init__(
        self,
        sentinels: Sequence[str | tuple[str, int]] = (),
        service_name: str = "",
        sentinel_kwargs: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        if not (sentinels and service_name) or isinstance(sentinels, str):
            raise SettingError(
                'For Sentinel, REDIS_PARAMS needs "sentinels", a list such as ["host:26379"], '
                'and "service_name", the name under which they watch the primary.'
            )
        asking = {"socket_timeout": TIMEOUT_S, "socket_connect_timeout": TIMEOUT_S}
        manager = Sentinel(
            list(map(_address, sentinels)),
            sentinel_kwargs={**asking, "retry": Retry(NoBackoff(), 0), **(sentinel_kwargs or {})},
        )
        options = {name: x for name, x in options.items() if name not in ("host", "port")}
        pool = SentinelConnectionPool(service_name, manager, **options)  # type: ignore[no-untyped-call]
        super().__init__(connection_pool=pool)

    @classmethod
    def from_url(cls, url: str, **options: Any) -> "SentinelRedis":
        """Take the user, password, database and TLS from a URL, but not its address."""
        given = parse_url(url)  # type: ignore[no-untyped-call]
        if given.pop("connection_class", None) is SSLConnection:
            given["ssl"] = True
        return cls(**options | given)


def _address(sentinel: Any) -> tuple[str, int]:
    try:
        if not isinstance(sentinel, str):
            host, port = sentinel
        else:
            host, port = sentinel.rsplit(":", 1) if ":" in sentinel else (sentinel, PORT)
        return host.strip("[]"), int(port)
    except (ValueError, TypeError, AttributeError):
        raise SettingError(
            'Each of the "sentinels" in REDIS_PARAMS must be "host:port". '
            'Their password goes in "sentinel_kwargs".'
        ) from None
