"""The errors that stop a crawl or a command with one message and no traceback."""

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import DecodeError

_MALFORMED = (
    DecodeError,
    ValueError,
    TypeError,
    LookupError,
    RecursionError,
    re.error,
    struct.error,
    zlib.error,
)


class FedfreshError(Exception):
    """Something the user can fix. The message names the cause and the fix."""


class PageGone(Exception):  # noqa: N818
    """Raise this in a callback to say that the page is gone, whatever its status."""


class SettingError(FedfreshError):
    """A setting is bad, misspelt or in conflict with another."""


class StateError(FedfreshError):
    """Stored state is missing, in use, damaged, too new or cannot be written."""


class NoStateError(StateError):
    """There is no state of that name."""


class StateInUseError(StateError):
    """Another process is writing to the state."""


class AwayError(StateError):
    """Redis has been out of reach for too long, or has lost recent writes. It may be used anew."""


class CorruptError(StateError):
    """Something stored cannot be read."""


@contextmanager
def reading(title: str) -> Iterator[None]:
    """Report what goes wrong in decoding something stored."""
    try:
        yield
    except _MALFORMED as error:
        raise CorruptError(f"The stored {title} is corrupt ({error}). Restore a backup.") from error


def require_format(subject: str, found: int, known: int) -> None:
    if found > known:
        raise StateError(
            f"{subject} has format {found}, which is newer than this release's {known}. "
            "It was left as it is. Upgrade scrapy-fedfresh."
        )
