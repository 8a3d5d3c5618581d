"""The connection to the mirror's database, whose password no message shows."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, make_url
from sqlalchemy.exc import ArgumentError, NoSuchModuleError, SQLAlchemyError

from scrapy_fedfresh.dataset.follower import TargetError
from scrapy_fedfresh.errors import SettingError

_PRIVATE_OPTION = re.compile("pass|pwd|secret|token|odbc", re.IGNORECASE)
# Without them, a server that has vanished is waited for for hours.
_LIBPQ_OPTIONS = {"connect_timeout": "10", "keepalives_idle": "30", "keepalives_interval": "10"}


class Database:
    """Making one checks the URL and the driver, but does not connect."""

    def __init__(self, url: str, root: Path) -> None:
        self._url = _completed(_parsed(url), root)
        self._engine = _engine(self._url)
        options = self._url.normalized_query.items()
        self._secrets = [
            x for name, given in options if _PRIVATE_OPTION.search(name) for x in given
        ]
        self._secrets.append(self._url.password or "")

    def digest(self, table: str) -> str:
        place = self._url.host, self._url.port, self._url.database, table
        return sha256(ascii(place).encode()).hexdigest()[:16]

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                if connection.dialect.name == "sqlite":
                    # Its driver would begin only at the first row, after the changes of columns.
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection
        except SQLAlchemyError as error:
            text = str(getattr(error, "orig", None) or error)
            for secret in filter(None, self._secrets):
                text = text.replace(secret, "***")
            first_line = " ".join(text.partition("\n")[0].split()).rstrip(".")
            raise TargetError(f"Its database gave an error: {first_line}.") from None

    def close(self) -> None:
        self._engine.dispose()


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
        return create_engine(url, hide_parameters=True, pool_pre_ping=True)
    except NoSuchModuleError:
        raise SettingError(
            f"FEDFRESH_MIRROR names {url.drivername}, which SQLAlchemy does not know. "
            "Correct it, or install that dialect."
        ) from None
    except ImportError as error:
        is_ours = url.drivername == "postgresql+psycopg"
        fix = "Run: pip install 'scrapy-fedfresh[postgresql]'" if is_ours else "Install it."
        raise SettingError(
            f"FEDFRESH_MIRROR needs the driver {error.name or url.drivername}. {fix}"
        ) from None
    except (ArgumentError, ValueError, TypeError):
        raise SettingError(
            f"FEDFRESH_MIRROR has a part or an option that {url.drivername} does not take. "
            "Correct the URL."
        ) from None
