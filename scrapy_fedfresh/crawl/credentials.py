"""Tells the parts of a request or a response that prove who is asking."""

import re
from functools import lru_cache

_NAME = re.compile(
    r"auth|token|key|sess|[cx]srf|sign|cookie|nonce|jwt|secret|passw|proxy", re.IGNORECASE
)


@lru_cache(maxsize=1024)
def names_a_credential(name: object) -> bool:
    """Judge a header, a cookie, an argument or a key of ``meta`` by its name."""
    return bool(_NAME.search(name.decode("latin-1") if isinstance(name, bytes) else str(name)))
