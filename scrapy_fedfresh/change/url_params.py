"""Takes named parameters out of URLs, wherever those stand in a text."""

import re
from functools import lru_cache

_VALUE = r"""[^&;#?\s"'<>]*"""


def without_params(text: str, names: tuple[str, ...]) -> str:
    """Return the text as if its URLs had never had these query or path (``;``) parameters."""
    if not names or "=" not in text:
        return text
    later, first = _patterns(names)
    return first.sub(lambda found: "?" if found[1] else "", later.sub("", text))


@lru_cache(maxsize=256)
def _patterns(names: tuple[str, ...]) -> tuple[re.Pattern[str], re.Pattern[str]]:
    pair = f"(?:{'|'.join(map(re.escape, names))})={_VALUE}"
    return re.compile(f"(?:&amp;|[&;]){pair}"), re.compile(rf"\?{pair}(&amp;|[&;])?")
