"""The connection to the mirror's database, whose password no message shows."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from time import monotonic
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import (
    ArgumentError,
    InterfaceError,
    NoSuchModuleError,
    OperationalError,
    SQLAlchemyError,
)

from scrapy_fedfresh.dataset.follower import TargetError
from scrapy_fedfresh.dataset.mirror.dialects import DIALECTS, Dialect
from scrapy_fedfresh.errors import SettingError

_LASTING = re.compile("authentication failed|denied|does not exist|no such|readonly|is full")
_PRIVATE_OPTION = re.compile("pass|pwd|secret|token|odbc", re.IGNORECASE)
# Without them, a server that has vanished is waited for for hours.
_LIBPQ_OPTIONS = {"connect_timeout": "10", "keepalives_idle": "30", "keepalives_interval": "10"}
_EXTRAS = {"psycopg": "postgresql", "pymysql": "mysql"}  # by driver
_SQLITE_STEPS = 1_000_000  # between signs of life, each of which must wait for the interpreter
_LOCKED = re.compile("lock timeout|lock wait timeout|database is locked", re.IGNORECASE)


class Database:
    """Making one checks the URL and the driver, but does not connect."""

    def __init__(self, url: str, root: Path) -> None:
        self._url = _completed(_parsed(url), root)
        self._engine = _engine(self._url)
        #: When it last finished a statement, or showed that it was working on one.
        self.active_at = -math.inf
        event.listen(self._engine, "after_cursor_execute", self.note_activity)
        if self._url.get_backend_name() == "sqlite":
            event.listen(self._engine, "connect", self._watch_sqlite)
        self._kind = DIALECTS[self._url.get_backend_name()]
        self.dialect = self._kind.name
        options = self._url.normalized_query.items()
        self._secrets = [
            x for name, given in options if _PRIVATE_OPTION.search(name) for x in given
        ]
        self._secrets.append(self._url.password or "")

    def digest(self, table: str) -> str:
        place = self._url.host, self._url.port, self._url.database, table
        return sha256(ascii(place).encode()).hexdigest()[:16]

    @contextmanager
    def transaction(self, table: str) -> Iterator[Dialect]:
        try:
            with self._engine.connect() as connection:
                dialect = self._kind(connection)
                try:
                    with dialect.transaction(table):
                        yield dialect
                except SQLAlchemyError:
                    connection.invalidate()  # a commit that SQLite refuses keeps its lock
                    raise
        except SQLAlchemyError as error:
            text = str(getattr(error, "orig", None) or error)
            for secret in filter(None, self._secrets):
                text = text.replace(secret, "***")
            first_line = " ".join(text.partition("\n")[0].split()).rstrip(".")
            cure = " A transaction that another client keeps open is in its way."
            cure *= bool(_LOCKED.search(first_line))
            problem = f"Its database gave an error: {first_line}.{cure}"
            raise TargetError(problem, refused=_is_refusal(error, first_line)) from None

    def note_activity(self, *_: object) -> None:
        self.active_at = monotonic()

    def close(self) -> None:
        self._engine.dispose()

    def _watch_sqlite(self, driver: Any, _: object) -> None:
        driver.set_progress_handler(self.note_activity, _SQLITE_STEPS)


def _is_refusal(error: SQLAlchemyError, text: str) -> bool:
    """Drivers give one class to outages and locks, and to some faults that last."""
    return not isinstance(error, OperationalError | InterfaceError) or bool(_LASTING.search(text))


def _parsed(text: str) -> URL:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = None
    # What follows an @ in a password would be shown as the host.
    if url is None or (url.password is not None and "@" in f"{url.host}{url.database}{url.query}"):
        raise SettingError(
            "FEDFRESH_MIRROR is not a valid URL. Write it as postgresql://user:password@host/db, "
            "with %40 for each further @."
        )
    return url


def _completed(url: URL, root: Path) -> URL:
    if url.drivername in ("postgres", "postgresql"):
        driver = "psycopg2" if find_spec("psycopg2") and not find_spec("psycopg") else "psycopg"
        url = url.set(drivername=f"postgresql+{driver}")
    if url.drivername.startswith("postgresql+psycopg"):
        url = url.set(query=_LIBPQ_OPTIONS | dict(url.query))
    if url.drivername in ("mysql", "mariadb"):
        driver = "mysqldb" if find_spec("MySQLdb") and not find_spec("pymysql") else "pymysql"
        url = url.set(drivername=f"{url.drivername}+{driver}")
    if url.get_backend_name() not in DIALECTS:
        raise SettingError(
            f"FEDFRESH_MIRROR names {url.get_backend_name()}, which the mirror does not support. "
            "Start it with sqlite://, postgresql://, mysql:// or mariadb://."
        )
    if url.get_backend_name() in ("mysql", "mariadb"):
        if not url.database:
            raise SettingError("FEDFRESH_MIRROR names no database. Write mysql://user@host/db.")
        url = url.update_query_dict({"charset": "utf8mb4"})
    if url.get_backend_name() == "sqlite" and "uri" not in url.query:
        if not url.database or url.database == ":memory:":
            raise SettingError(
                "FEDFRESH_MIRROR names no file. Write sqlite:///shop.db, with three slashes."
            )
        url = url.set(database=str(root / url.database))
    return url


def _engine(url: URL) -> Engine:
    try:
        if url.get_dialect().is_async:
            raise SettingError(
                f"FEDFRESH_MIRROR names {url.drivername}, a driver for asyncio. "
                f"Start it with {url.get_backend_name()}:// instead."
            )
        options: dict[str, Any] = {"hide_parameters": True, "pool_pre_ping": True}
        if url.get_backend_name() != "sqlite":  # what is read must be as new as the lock
            options["isolation_level"] = "READ COMMITTED"
        if url.get_driver_name() == "psycopg":  # a pooler may give each transaction another session
            options["connect_args"] = {"prepare_threshold": None}
        return create_engine(url, **options)
    except NoSuchModuleError:
        raise SettingError(
            f"FEDFRESH_MIRROR names {url.drivername}, which SQLAlchemy does not know. "
            "Correct the driver's name."
        ) from None
    except ImportError as error:
        extra = _EXTRAS.get(url.get_driver_name())
        fix = f"Run: pip install 'scrapy-fedfresh[{extra}]'" if extra else "Install it."
        raise SettingError(
            f"FEDFRESH_MIRROR needs the driver {error.name or url.drivername}. {fix}"
        ) from None
    except (ArgumentError, ValueError, TypeError):
        raise SettingError(
            f"FEDFRESH_MIRROR has a part or an option that {url.drivername} does not take. "
            "Correct the URL."
        ) from None
