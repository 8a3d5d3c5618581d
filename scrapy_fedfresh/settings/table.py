"""Every setting, and every key of a rule, with its default and its parser."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cache
from typing import Any, get_args

from scrapy.settings import BaseSettings

from scrapy_fedfresh.errors import SettingError
from scrapy_fedfresh.frontier.policy import Discovery, Rule
from scrapy_fedfresh.settings import values

_RULES_FIX = 'Use a list of dicts, such as [{"match": "/news/", "max_interval": "1h"}].'

_PREFIX = "FEDFRESH_"
# Enough for one slip of the fingers, and too much for a project's own REFRESH_MODE.
_PREFIX_LIKENESS = 0.85


# Each key's field in Rule, and its parser.
KEYS: dict[str, tuple[str, Callable[[object], Any]]] = {
    "match": ("match", values.parse_pattern),
    "importance": ("importance", values.parse_positive),
    "min_interval": ("min_interval_s", values.parse_duration),
    "max_interval": ("max_interval_s", values.parse_duration),
    "revisit": ("revisit", values.parse_flag),
    "block": ("block", values.parse_flag),
    "linker_importance": ("linker_importance", values.parse_positive),
    "always": ("always", values.parse_flag),
    "validators": ("validators", values.parse_flag),
}


def parse_rules(value: object) -> tuple[Rule, ...]:
    value = values.from_json(value, _RULES_FIX)
    if not isinstance(value, list | tuple):
        raise ValueError(_RULES_FIX)
    return tuple(_parse_rule(number, entry) for number, entry in enumerate(value, 1))


def _parse_rule(number: int, entry: object) -> Rule:
    if not isinstance(entry, Mapping):
        raise ValueError(f"Rule {number} is not a dict. {_RULES_FIX}")
    fields = {}
    for key, value in entry.items():
        if key not in KEYS:
            raise ValueError(
                f"Rule {number} has the unknown key {key!r}. {values.suggest(str(key), KEYS)}"
            )
        # As a pattern, "" matches every URL and "none" is a word like any other.
        if key != "match" and values.is_unset(value):
            continue
        field, parse = KEYS[key]
        try:
            fields[field] = parse(value)
        except ValueError as error:
            raise ValueError(f"Rule {number} has {key} = {value!r}. {error}") from None
    if "match" not in fields:
        raise ValueError(f"Rule {number} has no 'match'. Add a regular expression for its URLs.")
    rule = Rule(**fields)
    if "linker_importance" in fields and not (rule.block and rule.linker_importance <= 1):
        raise ValueError(
            f"Rule {number} has a linker_importance, which lowers the importance of pages that "
            "link to blocked ones. Give it a value up to 1, beside 'block': True."
        )
    if rule.max_interval_s is not None and (rule.min_interval_s or 0) > rule.max_interval_s:
        raise ValueError(
            f"Rule {number} has a min_interval above its max_interval. "
            "Lower the first or raise the second."
        )
    return rule


@dataclass(frozen=True)
class Setting:
    parse: Callable[[object], Any]
    #: As a user would write it.
    default: str | None = None


SETTINGS = {
    "FEDFRESH_DIR": Setting(values.parse_path, ".scrapy/fedfresh"),
    "FEDFRESH_STATE": Setting(values.parse_name),
    "FEDFRESH_STORE": Setting(values.one_of("sqlite", "redis"), "sqlite"),
    "FEDFRESH_SHARDS": Setting(values.parse_shards, "1"),
    "FEDFRESH_MODE": Setting(values.one_of("once", "continuous"), "once"),
    "FEDFRESH_BUDGET": Setting(values.parse_budget),
    "FEDFRESH_TARGET": Setting(values.parse_share),
    "FEDFRESH_ALPHA": Setting(values.parse_positive, "1"),
    "FEDFRESH_BETA": Setting(values.parse_non_negative, "0"),
    "FEDFRESH_REINFORCE": Setting(values.parse_flag, "False"),
    "FEDFRESH_MIN_INTERVAL": Setting(values.parse_duration, "1m"),
    "FEDFRESH_MAX_INTERVAL": Setting(values.parse_duration, "90d"),
    "FEDFRESH_FIELD_MAX_AGE": Setting(values.parse_field_ages, "{}"),
    "FEDFRESH_RULES": Setting(parse_rules, "[]"),
    "FEDFRESH_AUTO_HINTS": Setting(values.parse_flag, "True"),
    "FEDFRESH_HINT_URLS": Setting(values.parse_urls, "[]"),
    "FEDFRESH_CHANGE_LOGS": Setting(values.parse_change_logs, "{}"),
    "FEDFRESH_CHANGE_LOGS_BASE": Setting(values.parse_change_logs),
    "FEDFRESH_DISCOVERY": Setting(values.one_of(*get_args(Discovery))),
    "FEDFRESH_TOPIC": Setting(values.parse_keywords, "[]"),
    "FEDFRESH_TOPIC_EXAMPLES": Setting(values.parse_examples, "[]"),
    "FEDFRESH_TOPIC_MODEL": Setting(values.parse_model),
    "FEDFRESH_TOPIC_PATIENCE": Setting(values.parse_count, "3"),
    "FEDFRESH_MAX_PAGES": Setting(values.parse_count),
    "FEDFRESH_TRAPS": Setting(values.parse_flag, "True"),
    "FEDFRESH_IGNORE_PARAMS": Setting(values.parse_parameters, "[]"),
    "FEDFRESH_UNLINKED": Setting(values.one_of("keep", "retire"), "retire"),
    "FEDFRESH_WHOLE_RUN": Setting(values.parse_flag),
    "FEDFRESH_MAX_REMOVED": Setting(values.parse_share_or_zero, "0.5"),
    "FEDFRESH_HOLD_FOR": Setting(values.parse_duration),
    "FEDFRESH_VALIDATORS": Setting(values.parse_flag, "True"),
    "FEDFRESH_DETECT": Setting(values.one_of("auto", "items", "text", "body"), "auto"),
    "FEDFRESH_SELECT": Setting(values.parse_selectors, "[]"),
    "FEDFRESH_IGNORE": Setting(values.parse_selectors, "[]"),
    "FEDFRESH_IGNORE_FIELDS": Setting(values.parse_fields, "[]"),
    "FEDFRESH_IGNORE_PATTERNS": Setting(values.parse_patterns, "[]"),
    "FEDFRESH_SECTIONS": Setting(values.parse_flag, "False"),
    "FEDFRESH_EMIT": Setting(values.one_of("changed", "all", "snapshot"), "changed"),
    "FEDFRESH_FULL": Setting(values.parse_flag, "False"),
    "FEDFRESH_ITEM_KEY": Setting(values.parse_item_key),
    "FEDFRESH_HISTORY": Setting(values.parse_duration, "1 year"),
    "FEDFRESH_MIRROR": Setting(values.parse_database_url),
    "FEDFRESH_MIRROR_TABLE": Setting(values.parse_name),
    "FEDFRESH_WEBHOOK": Setting(values.parse_webhook_url),
    "FEDFRESH_WEBHOOK_SECRET": Setting(values.parse_signing_key),
    "FEDFRESH_WEBHOOK_PROXY": Setting(values.parse_webhook_url),
    "FEDFRESH_METRICS_PORT": Setting(values.parse_port),
    "FEDFRESH_METRICS_HOST": Setting(values.parse_name, "127.0.0.1"),
    "FEDFRESH_FEDERATION": Setting(values.parse_name),
    "FEDFRESH_FEDERATION_SECRET": Setting(values.parse_name),
    "FEDFRESH_ROSTER": Setting(values.parse_path),
    "FEDFRESH_SHARE_CHANGES": Setting(values.parse_hosts_or_flag, "False"),
    "FEDFRESH_ROUND_INTERVAL": Setting(values.parse_round_interval),
    "FEDFRESH_MIN_NODES": Setting(values.parse_min_nodes, "3"),
}


def defaults() -> dict[str, Any]:
    return {
        name: None if setting.default is None else setting.parse(setting.default)
        for name, setting in SETTINGS.items()
    }


def read_given(settings: BaseSettings) -> dict[str, Any]:
    """Return the parsed value of each setting that the user gave."""
    given = {}
    has_model = not values.is_unset(settings.get("FEDFRESH_TOPIC_MODEL"))
    for name, value in settings.items():
        if name == "FEDFRESH_TOPIC" and has_model and values.is_sentence(value):
            given[name] = _parse(name, [value])
        elif name in SETTINGS:
            if not values.is_unset(value):
                given[name] = _parse(name, value)
        # The search is slow, and Scrapy's own defaults, whose priority is 0, need none.
        elif settings.getpriority(name) and (meant := _meant_for_us(str(name))):
            fix = values.suggest(meant, SETTINGS, _PREFIX)
            raise SettingError(f"{name} = {_shown(meant, value)} is not a known setting. {fix}")
    return given


def _parse(name: str, value: object) -> Any:
    try:
        return SETTINGS[name].parse(value)
    except ValueError as error:
        raise SettingError(f"{name} = {_shown(name, value)} is not valid. {error}") from None


def _shown(name: str, value: object) -> str:
    # Logs travel further than settings do, and the name of a secret may be misspelt.
    is_private = any(part in name for part in ("SEC", "FEDERATION_", "MIRROR", "HOOK"))
    is_stray_url = name not in SETTINGS and "://" in repr(value)
    return "(hidden)" if is_private or is_stray_url else repr(value)


@cache
def _meant_for_us(name: str) -> str | None:
    """Return the name with its case and prefix put right, or None if it is someone else's."""
    name = name.strip().upper()
    if name.startswith(_PREFIX[:-1]):
        return name
    for known in SETTINGS:
        if _resembles_prefix(name.removesuffix(f"_{known.removeprefix(_PREFIX)}")):
            return known
    return None


@cache
def _resembles_prefix(text: str) -> bool:
    matcher = SequenceMatcher(None, text, _PREFIX[:-1])
    ratios = (matcher.real_quick_ratio, matcher.ratio)  # every setting of a project is tried
    return all(ratio() >= _PREFIX_LIKENESS for ratio in ratios)
