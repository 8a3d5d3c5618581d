"""Settings' values as people write them, in Python or in the text of ``-s NAME=value``.

Each parser raises ``ValueError`` with a sentence that says what to write instead.
"""

import json
import math
import os
import re
from base64 import b64decode
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from difflib import get_close_matches
from itertools import pairwise
from numbers import Real
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from scrapy.utils.misc import load_object

from scrapy_fedfresh.change import Detection
from scrapy_fedfresh.discovery.topic.words import Keywords
from scrapy_fedfresh.frontier.policy import Budget

T = TypeVar("T")

_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)

MOST_SHARDS = 1024

_DAY_S = 86_400.0
_UNIT_S = {
    name: length_s
    for names, length_s in {
        "ms msec millisecond milliseconds": 0.001,
        "s sec secs second seconds": 1.0,
        "m min mins minute minutes": 60.0,
        "h hr hrs hour hours": 3_600.0,
        "d day days": _DAY_S,
        "w wk wks week weeks": 7 * _DAY_S,
        "mo month months": 30 * _DAY_S,
        "y yr yrs year years": 365 * _DAY_S,
    }.items()
    for name in names.split()
}

_DECIMAL = r"(?:\d+(?:\.\d+)?|\.\d+)"
_TERM = re.compile(rf"({_DECIMAL})\s*([A-Za-z]+)")
_TERMS = re.compile(rf"{_TERM.pattern}(?:[\s,]*(?:and\s+)?{_TERM.pattern})*")
_BUDGET = re.compile(
    rf"(?P<count>[1-9]\d{{0,2}}(?:[,_ ]\d{{3}})+|{_DECIMAL})(?P<thousands>k)?"
    r"(?:\s*(?:requests?|reqs?|pages?|fetch(?:es)?))?"
    r"(?:\s*/\s*|\s+(?:per|an?|every)\s+)(?P<period>.+)",
    re.IGNORECASE,
)

# As a regular expression, a list of texts would be a class of characters that cuts far too much.
_LIKE_A_LIST = re.compile(r"""\s*\[\s*(r?["'].*["']\s*,?\s*)?\]\s*""", re.DOTALL)
_INLINE_FLAGS = {
    re.ASCII: "a",
    re.IGNORECASE: "i",
    re.MULTILINE: "m",
    re.DOTALL: "s",
    re.VERBOSE: "x",
}

_DURATION_FIX = "Use seconds, or text such as 90s, 15m, 1h30m or 2 weeks, and nothing negative."
_BUDGET_FIX = "Use a count and a period, both above 0, such as 5000/day, 30/second or 100/15m."


def is_unset(value: object) -> bool:
    return value is None or (isinstance(value, str) and value.strip() in ("", "None", "none"))


def suggest(word: str, known: Collection[str], prefix: str = "") -> str:
    """Return the fix for a word that is not known. A shared prefix adds no likeness."""
    stems = [name.removeprefix(prefix) for name in known]
    if nearest := get_close_matches(word.removeprefix(prefix), stems, n=1):
        return f"Did you mean {prefix}{nearest[0]}?"
    return f"Use one of: {', '.join(known)}."


def one_of(*choices: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        word = str(value).strip().lower()
        if word not in choices:
            raise ValueError(f"Use {' or '.join(map(repr, choices))}.")
        return word

    return parse


def parse_flag(value: object) -> bool:
    flag = _FLAGS.get(str(value).strip().lower())
    if flag is None:
        raise ValueError("Use True or False.")
    return flag


def parse_hosts_or_flag(value: object) -> bool | tuple[str, ...]:
    with suppress(ValueError):
        return parse_flag(value)
    fix = "Use True, False, or a list of hosts such as example.com."
    hosts = tuple(host.lower() for host in parse_list(value, fix))
    if not all(re.fullmatch(r"[\w.:\[\]-]+", host) for host in hosts):
        raise ValueError(fix)
    return hosts


def parse_name(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError("Use a name, as text.")
    return str(value)


def parse_path(value: object) -> Path:
    if not isinstance(value, str | os.PathLike) or "\0" in str(value):
        raise ValueError("Use a path.")
    return Path(os.path.expanduser(value))  # noqa: PTH111 (pathlib's raises on an unknown user)


def parse_fields(value: object) -> tuple[str, ...]:
    return parse_list(value, 'Use a list of field names, such as ["views", "seen"] or views,seen.')


def parse_field_ages(value: object) -> tuple[tuple[str, float], ...]:
    fix = 'Use a dict of fields and durations, such as {"stock": "7d"}.'
    value = from_json(value, fix)
    if not (isinstance(value, Mapping) and all(isinstance(x, str) and x for x in value)):
        raise ValueError(fix)
    return tuple((name, parse_duration(age)) for name, age in value.items())


def parse_item_key(value: object) -> dict[str, tuple[str, ...]]:
    """Return the fields of the key by the name of an item class, which is "" for all."""
    fix = 'Use a list of fields, such as ["sku"], or such lists by class: {"Product": ["sku"]}.'
    if isinstance(value, str) and value.lstrip().startswith("{"):
        value = from_json(value, fix)
    key = {}
    for name, fields in value.items() if isinstance(value, Mapping) else [("", value)]:
        if not isinstance(name, str | type) or (name == "" and isinstance(value, Mapping)):
            raise ValueError(fix)
        key[name if isinstance(name, str) else name.__name__] = parse_list(fields, fix)
    if isinstance(value, Mapping) and not all(key.values()):
        raise ValueError(fix)
    return {name: fields for name, fields in key.items() if fields}


def parse_parameters(value: object) -> tuple[str, ...]:
    fix = 'Use a list of names of URL parameters, such as ["qid", "ref"] or qid,ref.'
    names = parse_list(value, fix)
    if bad := next((name for name in names if re.search("[?&=#]", name)), None):
        raise ValueError(f"{bad!r} is more than a name. {fix}")
    return tuple(sorted(set(names)))


def parse_pattern(value: object) -> re.Pattern[str]:
    if isinstance(value, re.Pattern) and isinstance(value.pattern, str):
        return value
    if not isinstance(value, str):
        raise ValueError("Use a regular expression, as text.")
    try:
        return re.compile(value)
    except (re.error, OverflowError) as error:
        raise ValueError(f"Correct the regular expression: {error}.") from None


def parse_patterns(value: object) -> tuple[str, ...]:
    """Return regular expressions as text, with the flags of compiled ones written in."""
    fix = r'Use a regular expression or a list of them, in JSON such as ["\\d+ hours ago"].'
    if isinstance(value, str) and _LIKE_A_LIST.fullmatch(value):
        value = from_json(value, fix)
    if isinstance(value, str | re.Pattern):
        value = [value]
    if not isinstance(value, list | tuple | set | frozenset) or "" in value:
        raise ValueError(fix)
    texts = [each if isinstance(each, str) else _with_flags(parse_pattern(each)) for each in value]
    for text in texts:
        parse_pattern(text)
    return tuple(sorted(texts) if isinstance(value, set | frozenset) else texts)


def _with_flags(pattern: re.Pattern[str]) -> str:
    letters = "".join(letter for flag, letter in _INLINE_FLAGS.items() if pattern.flags & flag)
    return f"(?{letters}){pattern.pattern}" if letters else pattern.pattern


def from_json(value: object, fix: str) -> object:
    """Decode text, and leave as it is a value that was written in Python."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise ValueError(f"It is not valid JSON ({error}). {fix}") from None


def parse_list(value: object, fix: str, separator: str = ",") -> tuple[str, ...]:
    if isinstance(value, str) and value.lstrip().startswith(("[", "{", "(", '"')):
        value = from_json(value, fix)
    if isinstance(value, str):
        value = [name for name in re.split(separator, value) if name.strip()]
    return _texts(value, fix)


def parse_selectors(value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except ValueError:
            # Commas and brackets belong to selectors, as in "[data-ad], nav".
            value = [value]
    selectors = _texts(value, 'Use a selector or a list of them, such as ["main", "//h1"].')
    try:
        Detection(select=selectors)
    except ValueError as error:
        raise ValueError(f"{str(error).rstrip('.')}. Use CSS or XPath.") from None
    return selectors


def _texts(value: object, fix: str) -> tuple[str, ...]:
    if not isinstance(value, list | tuple | set | frozenset) or not all(
        isinstance(text, str) and text.strip() for text in value
    ):
        raise ValueError(fix)
    # A set's order differs between runs, which would look like a change of settings.
    ordered = sorted(value) if isinstance(value, set | frozenset) else value
    return tuple(text.strip() for text in ordered)


def is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def parse_urls(value: object) -> tuple[str, ...]:
    fix = 'Use a list of http(s) URLs, such as ["https://example.com/sitemap.xml"].'
    # A URL may hold commas of its own.
    urls = parse_list(value, fix, separator=r"[,\s]+(?=https?://)")
    if bad := next((url for url in urls if not is_url(url)), None):
        raise ValueError(f"{bad!r} is not a whole URL. {fix}")
    return tuple(dict.fromkeys(urls))


def parse_webhook_url(value: object) -> str:
    if not (isinstance(value, str) and is_url(value.strip())):
        raise ValueError("Use an http(s) URL, such as https://example.com/hook.")
    return value.strip()


def parse_database_url(value: object) -> str:
    if render := getattr(value, "render_as_string", None):  # SQLAlchemy's own URL
        value = render(hide_password=False)
    if not (isinstance(value, str) and re.match(r"\s*[\w+]+://", value)):
        raise ValueError(
            "Use a SQLAlchemy URL, such as sqlite:///shop.db or postgresql://user:password@host/db."
        )
    return value.strip()


def parse_signing_key(value: object) -> bytes:
    """Read a secret as the Standard Webhooks libraries do. One that is not Base64 is its bytes."""
    if isinstance(value, bytes) and value:
        return value
    text = parse_name(value).strip()
    digits = text.removeprefix("whsec_").rstrip("=")
    if re.fullmatch("[A-Za-z0-9+/]+", digits) and len(digits) % 4 != 1:
        return b64decode(f"{digits}==")
    if text.startswith("whsec_"):
        raise ValueError("Use Base64 after whsec_, as `openssl rand -base64 32` gives.")
    return text.encode(errors="surrogateescape")


def parse_keywords(value: object) -> tuple[str, ...]:
    fix = 'Use a list of words or phrases, such as ["solar", "heat pump"].'
    keywords = parse_list(value, fix)
    try:
        Keywords(keywords)
    except ValueError as error:
        raise ValueError(f"{str(error).rstrip('.')}. {fix}") from None
    return keywords


def is_sentence(value: object) -> bool:
    return isinstance(value, str) and not (is_unset(value) or value.lstrip().startswith("["))


def parse_model(value: object) -> str:
    if not isinstance(value, str | os.PathLike) or "\0" in str(value):
        raise ValueError("Use a folder, or a model's name such as Xenova/all-MiniLM-L6-v2.")
    return os.path.expanduser(str(value).strip())  # noqa: PTH111 (as in ``parse_path``)


def parse_examples(value: object) -> tuple[str, ...]:
    if isinstance(value, list | tuple):
        value = [str(name) if isinstance(name, Path) else name for name in value]
    return parse_list(value, "Use a list of URLs or files of pages that are on the topic.")


def parse_duration(value: object) -> float:
    """Return the seconds in a number, a ``timedelta`` or text such as ``1h30m``."""
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, str) and _TERMS.fullmatch(value.strip()):
        seconds = _add_terms(value)
    else:
        seconds = _number(value)
    if not 0 <= seconds < math.inf:
        raise ValueError(_DURATION_FIX)
    return seconds


def parse_budget(value: object) -> Budget:
    """Return the budget in text such as ``5000/day`` or ``100 per 15m``."""
    found = _BUDGET.fullmatch(value.strip()) if isinstance(value, str) else None
    if not found:
        raise ValueError(_BUDGET_FIX)
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", found["count"]):
        raise ValueError(f"The point may mark thousands or a fraction. {_BUDGET_FIX}")
    requests = float(re.sub("[,_ ]", "", found["count"])) * (1_000 if found["thousands"] else 1)
    period = f"1{found['period']}" if found["period"].isalpha() else found["period"]
    period_s = _add_terms(period) if _TERMS.fullmatch(period) else math.nan
    if not (0 < requests < math.inf and 0 < period_s < math.inf):
        raise ValueError(_BUDGET_FIX)
    # A bucket that holds less than one request would never release any.
    return Budget(requests, period_s) if requests >= 1 else Budget(1.0, period_s / requests)


def _share(value: object) -> float:
    """Return the fraction in ``0.95`` or ``95%``."""
    if isinstance(value, str) and value.rstrip().endswith("%"):
        return _number(value.rstrip().removesuffix("%")) / 100
    return _number(value)


def _whole(value: object) -> int:
    """Return 0 for what is not a whole number, which then fails the caller's range check."""
    text = f"{value:.0f}" if isinstance(value, float) and value.is_integer() else str(value).strip()
    is_whole = re.fullmatch(r"\d+|\d{1,3}([,_]\d{3})+", text, re.ASCII)
    return int(text.replace(",", "")) if is_whole else 0


def _number(value: object) -> float:
    """Return NaN for what is not a number, which then fails the caller's range check."""
    if isinstance(value, bool) or not isinstance(value, str | Real | Decimal):
        return math.nan
    try:
        return float(value)
    except (ValueError, OverflowError):
        return math.nan


def _add_terms(text: str) -> float:
    terms = [(float(count), _unit_s(unit)) for count, unit in _TERM.findall(text)]
    if any(first <= second for (_, first), (_, second) in pairwise(terms)):
        raise ValueError("Give each unit once, from the largest down, as in 1h30m.")
    return sum(count * unit_s for count, unit_s in terms)


def _unit_s(unit: str) -> float:
    if unit == "M":
        raise ValueError("'M' may mean minutes or months. Use 'min' or 'month'.")
    if unit.lower() not in _UNIT_S:
        raise ValueError(f"{unit!r} is not a unit of time. Use ms, s, m, h, d, w, month or year.")
    return _UNIT_S[unit.lower()]


def parse_change_logs(value: object) -> dict[object, object]:
    fix = 'Use a dict of class paths and priorities, such as {"myproject.logs.Forum": 50}.'
    adapters = from_json(value, fix)
    if not isinstance(adapters, Mapping):
        raise ValueError(fix)
    for path, priority in adapters.items():
        if not isinstance(priority, Real | None):
            raise ValueError(f"{path} has the priority {priority!r}. Use a number, or None.")
        try:
            adapter = load_object(path)
        except (ImportError, NameError, TypeError, ValueError) as error:
            raise ValueError(f"{path} cannot be loaded ({error}). {fix}") from None
        if not (hasattr(adapter, "find") and hasattr(adapter, "read")):
            raise ValueError(f"{path} is no change log. Give it the methods find and read.")
    return dict(adapters)


def _ranged(read: Callable[[object], T], fits: Callable[[T], bool], fix: str) -> Callable[..., T]:
    def parse(value: object) -> T:
        if not fits(number := read(value)):
            raise ValueError(fix)
        return number

    return parse


parse_count = _ranged(_whole, lambda n: n > 0, "Use a whole number above 0.")
parse_shards = _ranged(parse_count, lambda n: n <= MOST_SHARDS, f"Use at most {MOST_SHARDS}.")
parse_port = _ranged(_whole, lambda n: 0 < n < 2**16, "Use a port from 1 to 65535.")
parse_min_nodes = _ranged(
    _whole,
    lambda n: 2 <= n <= 128,
    "Use a whole number from 2 to 128. With 2, each learns the other's update.",
)
parse_positive = _ranged(_number, lambda x: 0 < x < math.inf, "Use a number above 0.")
parse_non_negative = _ranged(
    _number, lambda x: 0 <= x < math.inf, "Use a number that is 0 or more."
)
parse_share = _ranged(
    _share, lambda x: 0 < x <= 1, "Use a share above 0 and up to 1, such as 0.95 or 95%."
)
parse_share_or_zero = _ranged(
    _share, lambda x: 0 <= x <= 1, "Use a share from 0 to 1, such as 0.5 or 50%."
)
parse_round_interval = _ranged(
    parse_duration, lambda x: x > 0, "Use a duration above zero, such as 10m."
)
