"""Hides the credentials in URLs that are shown or sent.

Few places need it. A dataset's entries and events mask their page's URL as they are made or read,
commands print through ``commands.printing``, and ``mask_logs`` covers the package's loggers. An
item's own fields and its key are the user's data, and stay as the spider gave them.
"""

import logging
import re
from contextlib import suppress
from typing import Any

MASK = "***"

# A name without a password is a token, so it is hidden in the password's place.
_LOGIN = re.compile(r"(?<=://)([^\s/?#:]*:(?!@))?[^\s/?#]+@")
# Far fewer names than ``crawl.credentials`` suspects, since "author" and "sort_key" tell pages
# apart. A URL within a URL has its signs escaped.
_PARAMETER = re.compile(
    r"""
    (   (?: [?&;\#] | %3F | %26 )
        (?: key | sig | auth | pass | pwd | jwt | appid
          | (?! page | next | continuation | cursor ) [\w.-]{0,40}?
            (?: (?: api | access | secret | private | auth | app | consumer | client | user
                  | subscription | license | session ) [_-]? key (?: [_-]? id )?
              | token | secret | passw(?:or)?d | signature | credentials? | authorization
            )
        )
        (?: = | %3D )
    )
    [^\s&\#"<>]* [^\s&\#"<>'),.:;\]]  # a sentence may go on after it
    """,
    re.IGNORECASE | re.VERBOSE,
)

# Every such name has one of these in it. Most URLs have none, and this search is far faster.
_STEM = re.compile("key|sig|auth|pass|pwd|jwt|appid|token|secret|credential")


def masked(text: str) -> str:
    """Hide passwords and parameters such as ``api_key``, in a URL or in a text that quotes some."""
    if "@" in text:
        text = _LOGIN.sub(rf"\1{MASK}@", text)
    if ("=" in text or "%3" in text) and _STEM.search(text.lower()):
        text = _PARAMETER.sub(rf"\1{MASK}", text)
    return text


def masked_within(value: Any) -> Any:
    """Mask every text in plain data."""
    if isinstance(value, dict):
        return {masked_within(name): masked_within(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [masked_within(member) for member in value]
    return masked(value) if isinstance(value, str) else value


def mask_logs(package: str) -> None:
    """Mask records as they are made, since a logger's filter does not see those of its children."""
    make_record = logging.getLogRecordFactory()

    def make_masked(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if str(record.name).partition(".")[0] == package:
            _mask_record(record)
        return record

    logging.setLogRecordFactory(make_masked)


def _mask_record(record: logging.LogRecord) -> None:
    with suppress(TypeError, ValueError, KeyError):  # a handler reports a malformed message
        message = record.getMessage()
        if (shown := masked(message)) != message:
            record.msg, record.args = shown, ()
    if record.exc_info:
        record.exc_text = masked(logging.Formatter().formatException(record.exc_info))
