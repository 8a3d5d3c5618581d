"""Tells the parts of a request or a response that prove who is asking."""

import re
from collections.abc import Mapping
from functools import lru_cache

from scrapy_fedfresh.masking import masked

_DEEPEST = 8
_NAME = re.compile(
    r"auth|token|key|sess|[cx]srf|sign|cookie|nonce|jwt|secret|passw|proxy|_pass\b|pwd|credential",
    re.IGNORECASE,
)


@lru_cache(maxsize=1024)
def names_a_credential(name: object) -> bool:
    """Judge a header, a cookie, an argument or a key of ``meta`` by its name."""
    return bool(_NAME.search(name.decode("latin-1") if isinstance(name, bytes) else str(name)))


def holds_a_credential(value: object, depth: int = 0) -> bool:
    """Look through nested data, such as a browser's options, for such a name or a URL with one."""
    if isinstance(value, str):
        return masked(value) != value
    if isinstance(value, Mapping):
        if any(map(names_a_credential, value)):
            return True
        value = list(value.values())
    if isinstance(value, list | tuple):
        return depth > _DEEPEST or any(holds_a_credential(x, depth + 1) for x in value)
    return False
