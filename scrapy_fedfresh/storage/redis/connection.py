"""A connection to Redis that waits out whatever waiting can mend."""

import logging
import re
from collections.abc import Callable
from time import monotonic, sleep
from typing import Any, TypeVar

from redis import Redis, exceptions

from scrapy_fedfresh.errors import AwayError, StateError
from scrapy_fedfresh.storage.redis.client import ABSENCES, Client

logger = logging.getLogger(__name__)
T = TypeVar("T")

START_PATIENCE_S = 10.0
PATIENCE_S = 600.0
CLOSING_PATIENCE_S = 5.0
PAUSE_S = 0.25
#: All that the frontier and the federation need of an ACL.
RIGHTS = "~fedfresh:* +@read +@write +eval +evalsha +time +select +asking +cluster|slots"

_ERRORS = (exceptions.RedisError, exceptions.RedisClusterException, OSError)
_BAD_LOGINS = (exceptions.AuthenticationError, exceptions.AuthenticationWrongNumberOfArgsError)
_FORBIDDEN = re.compile("ACL failure|The user executing the script")  # inside a script
_PLACE_IN_SCRIPT = re.compile(r" script: \w{40}.*")
_ABSENCES = (*ABSENCES, exceptions.ClusterError, OSError)
_PASSING = ("BUSY", "MISCONF", "NOREPLICAS", "MASTERDOWN", "CLUSTERDOWN")


class RedisLink:
    def __init__(self, client: Redis | Client) -> None:
        self.client: Any = client if isinstance(client, Client) else Client(lambda: client)
        self.patience_s = START_PATIENCE_S
        self._most_patience_s = float("inf")
        self._warned: set[str] = set()
        self._is_hidden = False  # whether the server has refused to show its settings

    @property
    def address(self) -> str:
        return str(self.client.address)

    def call(self, command: Callable[[], T]) -> T:
        """Run a command, which must be safe to repeat, and try again for ``patience_s``."""
        began_at, has_failed = monotonic(), False
        while True:
            try:
                result = command()
            except _ERRORS as error:
                trouble = self._explain(error)
                if monotonic() - began_at >= min(self.patience_s, self._most_patience_s):
                    if self._most_patience_s <= CLOSING_PATIENCE_S:
                        self._most_patience_s = 0  # or each step of the closing would wait anew
                    raise AwayError(
                        f"{trouble} Giving up. The next run resumes from what Redis has stored."
                    ) from None
                if not has_failed:
                    has_failed = True
                    logger.warning("%s Waiting for it.", trouble)
                sleep(PAUSE_S)
            else:
                if has_failed:
                    logger.info("Redis at %s is back.", self.address)
                return result

    def grow_impatient(self) -> None:
        self._most_patience_s = min(self._most_patience_s, CLOSING_PATIENCE_S)

    def review(self, key: str | None = None) -> None:
        """Refuse a server that is too old, and warn of settings under which it may lose pages."""
        info = self._inspect("INFO", lambda: self.client.info(near=key))
        config = self._inspect("CONFIG GET", lambda: self.client.config_get("save", near=key))
        version = str(info.get("redis_version", "7"))
        if version.partition(".")[0] in set("123456"):
            raise StateError(f"Redis at {self.address} is version {version}. Use 7 or later.")
        if info.get("maxmemory") and str(info.get("maxmemory_policy")).startswith("allkeys"):
            self._warn_once(
                f"may evict the frontier's keys (maxmemory-policy is {info['maxmemory_policy']}). "
                "Set that to noeviction."
            )
        if info.get("aof_enabled") == 0 and config.get("save") == "":
            self._warn_once(
                "keeps nothing on disk, so a restart would lose the frontier. "
                "Set appendonly to yes."
            )

    def _inspect(self, name: str, command: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Return a command's answer, or nothing. Hosted servers and ACLs often hide these."""
        try:
            return command()
        except _ERRORS as error:
            if isinstance(error, exceptions.ResponseError) and not self._is_hidden:
                self._is_hidden = True
                logger.info(
                    "Redis at %s does not allow %s, so eviction and persistence could not be "
                    "checked. It should have maxmemory-policy noeviction and appendonly yes.",
                    self.address,
                    name,
                )
            return {}

    def _warn_once(self, risk: str) -> None:
        """Every shard has its node reviewed."""
        if risk not in self._warned:
            self._warned.add(risk)
            logger.warning("Redis at %s %s", self.address, risk)

    def _explain(self, error: Exception) -> str:
        """Describe trouble that may pass, and raise for any other."""
        password = self.client.password
        text = str(error).replace(password, "***") if password else str(error)
        where, text = f"Redis at {self.address}", _PLACE_IN_SCRIPT.sub("", text).rstrip(".")
        if isinstance(error, _BAD_LOGINS):
            raise StateError(
                f"{where} refused the password or user ({text}). Check REDIS_URL and REDIS_PARAMS."
            ) from None
        if isinstance(error, exceptions.NoPermissionError) or _FORBIDDEN.match(str(error)):
            raise StateError(
                f"The ACL of {where} forbids what the frontier needs ({text}). "
                f"Allow it with `ACL SETUSER NAME {RIGHTS}`."
            ) from None
        if isinstance(error, exceptions.OutOfMemoryError):
            return f"{where} is out of memory. Raise its maxmemory."
        if isinstance(error, exceptions.ReadOnlyError):
            return f"{where} is a read-only replica. Use the primary."
        if isinstance(error, exceptions.TryAgainError) or text.startswith("TRYAGAIN"):
            return f"{where} is moving the frontier's slot to another node."
        if isinstance(error, _ABSENCES) or text.startswith(_PASSING):
            return f"{where} is unreachable or not ready ({text})."
        raise StateError(f"{where} could not use the frontier: {text}.") from None
