"""Regular expressions for what differs between two texts, for ``status`` to suggest."""

import re

_AGO = r"\b(\d+|an?) (second|minute|hour|day|week|month|year)s? ago"
_TOKEN = re.compile(r"\w+|\W")
_LETTERS = re.compile(r"[^\W\d_]{2}")
_MOST_PATTERNS = 3


def patterns_for(old: str, new: str) -> list[str]:
    """Patterns that make two texts equal, if they differ only in labelled numbers or ids."""
    found = []
    if re.findall(_AGO, old) != re.findall(_AGO, new):
        found.append(_AGO)
    olds, news = (_cut(found, text).split() for text in (old, new))
    if len(olds) != len(news):
        return []
    differing = [n for n, (a, b) in enumerate(zip(olds, news, strict=True)) if a != b]
    for start in (n for n in differing if n - 1 not in differing):
        end = next(n for n in range(start, len(news) + 1) if n not in differing)
        # A word on each side keeps the pattern off other numbers, such as a price.
        span = slice(max(start - 1, 0), end + 1)
        pattern = _generalised(" ".join(olds[span]), " ".join(news[span]))
        if pattern is None or len(found) == _MOST_PATTERNS:
            return []
        found.append(pattern)
    return list(dict.fromkeys(found)) if _cut(found, old) == _cut(found, new) else []


def _generalised(old: str, new: str) -> str | None:
    olds, news = _TOKEN.findall(old), _TOKEN.findall(new)
    if len(olds) != len(news):
        return None
    parts, has_label = [], False
    for a, b in zip(olds, news, strict=True):
        if a.isdecimal() and b.isdecimal():
            parts.append(r"\d+")
        elif a == b:
            parts.append(r"\s+" if a == " " else re.escape(a))
            has_label = has_label or bool(_LETTERS.search(a))
        elif a.isalnum() and b.isalnum() and not (a + b).isalpha():
            parts.append(r"\w+")
        else:
            return None
    return "".join(parts) if has_label else None


def _cut(patterns: list[str], text: str) -> str:
    for pattern in patterns:
        text = re.sub(pattern, "", text)
    return text
