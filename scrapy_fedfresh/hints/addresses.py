"""Whether text is the address of a web page."""

import re
from urllib.parse import urljoin, urlsplit

_MAX_LENGTH = 8_192
_MAX_PORT = 65_535
_WEB_URL = re.compile(
    r"(?i:https?)://(?:[^\s/?#@\[\]]*@)?"
    r"(?P<host>\w[\w.\-\u0300-\u1dff]*|\[[\da-fA-F:.]+\])(?::(?P<port>[0-9]{0,5}))?"
    r"(?:[/?#][^\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffd]*)?"
)
_SCHEME = re.compile(r"[a-zA-Z][a-zA-Z\d+.-]*:")


def is_web_url(text: str) -> bool:
    """Whether ``text`` is an absolute http or https URL. It need not be escaped."""
    found = _WEB_URL.fullmatch(text) if len(text) <= _MAX_LENGTH else None
    if not found or int(found["port"] or 0) > _MAX_PORT:
        return False
    if found["host"].startswith("[") or not text.isascii():
        try:
            urlsplit(text)
        except ValueError:
            return False
    return True


def resolve(reference: str, base_url: str) -> str | None:
    """Return the http or https URL that ``reference`` names, if it names one."""
    if is_web_url(reference):
        return reference
    # "www." begins a host that lost its scheme, and not a path.
    if not 0 < len(reference) <= _MAX_LENGTH or reference.startswith("www."):
        return None
    url = "".join(line.strip() for line in reference.split("\n"))
    try:
        url = url if _SCHEME.match(url) else urljoin(base_url, url)
    except ValueError:
        return None
    return url if is_web_url(url) else None
