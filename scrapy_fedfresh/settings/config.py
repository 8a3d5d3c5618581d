"""The settings taken together: what follows from one for another, and their conflicts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from scrapy.settings import BaseSettings
from scrapy.utils.conf import closest_scrapy_cfg
from xxhash import xxh32_intdigest

from scrapy_fedfresh.change import Detection
from scrapy_fedfresh.dataset.options import Options
from scrapy_fedfresh.errors import SettingError
from scrapy_fedfresh.frontier.policy import Policy, Rule
from scrapy_fedfresh.settings.naming import as_file_name, with_arguments
from scrapy_fedfresh.settings.table import defaults, read_given
from scrapy_fedfresh.settings.values import is_url, parse_path

_TARGET_WITHOUT_BUDGET = 0.95
_REDIS_SCHEMES = ("redis://", "rediss://", "unix://")
_MIN, _MAX = "FEDFRESH_MIN_INTERVAL", "FEDFRESH_MAX_INTERVAL"

_NAME, _SECRET, _ROSTER = "FEDFRESH_FEDERATION", "FEDFRESH_FEDERATION_SECRET", "FEDFRESH_ROSTER"


@dataclass(frozen=True)
class Config:
    """What the user asked for, with the defaults filled in."""

    directory: Path
    state: str | None
    #: The frontier is in Redis, where other workers may share it.
    shared: bool
    shards: int
    policy: Policy
    focus: Focus
    detection: Detection
    #: URL parameters that are no part of a page's identity.
    ignore_params: tuple[str, ...]
    #: Revisits may be conditional requests, unless a rule says otherwise.
    validators: bool
    emit_all: bool
    #: The user has said what the output should hold, so a feed may overwrite an earlier one.
    output_chosen: bool
    dataset: Options | None
    #: A mirror or a webhook is named. The key that they need may be left to each spider.
    has_targets: bool
    #: The address and the port at which metrics are served.
    metrics: tuple[str, int] | None
    federation: Federation | None

    @classmethod
    def from_settings(cls, settings: BaseSettings) -> Self:
        """Raise ``SettingError`` if a setting is bad, misspelt or in conflict with another."""
        given = read_given(settings)
        values = defaults() | given
        if values[_MIN] > values[_MAX]:
            values[_MIN] = values[_MAX] = _winning_limit_s(given, settings)
        federation = Federation.from_values(values, project_root())
        shared = values["FEDFRESH_STORE"] == "redis"
        if values["FEDFRESH_SHARDS"] > 1 and not shared:
            raise SettingError(
                'FEDFRESH_SHARDS needs Redis. Set FEDFRESH_STORE = "redis", '
                "or FEDFRESH_SHARDS = 1 to use a state in SQLite."
            )
        if federation or shared:
            _check_redis_url(settings)
        focus = Focus.from_values(values, project_root())
        port = values["FEDFRESH_METRICS_PORT"]
        detection = Detection(
            mode=values["FEDFRESH_DETECT"],
            select=values["FEDFRESH_SELECT"],
            ignore=values["FEDFRESH_IGNORE"],
            ignore_fields=values["FEDFRESH_IGNORE_FIELDS"],
            ignore_patterns=values["FEDFRESH_IGNORE_PATTERNS"],
            ignore_params=values["FEDFRESH_IGNORE_PARAMS"],
            sections=values["FEDFRESH_SECTIONS"],
        )
        return cls(
            directory=project_root() / values["FEDFRESH_DIR"],
            state=values["FEDFRESH_STATE"],
            shared=shared,
            shards=values["FEDFRESH_SHARDS"],
            policy=_policy(values, focus, given),
            focus=focus,
            detection=detection,
            ignore_params=values["FEDFRESH_IGNORE_PARAMS"],
            validators=values["FEDFRESH_VALIDATORS"],
            emit_all=values["FEDFRESH_EMIT"] != "changed" or values["FEDFRESH_FULL"],
            output_chosen="FEDFRESH_EMIT" in given or "FEDFRESH_FULL" in given,
            dataset=_dataset(values, detection),
            has_targets="FEDFRESH_MIRROR" in given or "FEDFRESH_WEBHOOK" in given,
            metrics=(values["FEDFRESH_METRICS_HOST"], port) if port else None,
            federation=federation,
        )

    @property
    def keeps_requests_live(self) -> bool:
        """Whether every run comes to its pages through the spider, and need not store requests."""
        return self.policy.whole and not (self.policy.continuous or self.shared)

    def state_name(self, spider_name: str, arguments: Mapping[str, object]) -> str:
        """Return the name of this spider's state. It is safe as a file name, and may hold dots."""
        return as_file_name(self.state or with_arguments(spider_name, arguments))


def project_root() -> Path:
    scrapy_cfg = closest_scrapy_cfg()
    return Path(scrapy_cfg).parent if scrapy_cfg else Path.cwd()


def _winning_limit_s(given: Mapping[str, float], settings: BaseSettings) -> float:
    """Of two limits that contradict each other, return the one that is not a default."""
    if _MIN in given and _MAX in given:
        raise SettingError(
            f"{_MIN} = {settings[_MIN]!r} is above {_MAX} = {settings[_MAX]!r}. "
            "Lower the first or raise the second."
        )
    return given[_MIN if _MIN in given else _MAX]


def _policy(values: Mapping[str, Any], focus: Focus, given: Mapping[str, Any]) -> Policy:
    budget, snapshot = values["FEDFRESH_BUDGET"], values["FEDFRESH_EMIT"] == "snapshot"
    if snapshot and values["FEDFRESH_MODE"] == "continuous":
        raise SettingError(
            "FEDFRESH_EMIT = 'snapshot' needs runs that end, but FEDFRESH_MODE is 'continuous'. "
            "Remove one of them, or set FEDFRESH_ITEM_KEY and use `scrapy fedfresh export`."
        )
    return Policy(
        continuous=values["FEDFRESH_MODE"] == "continuous",
        budget=budget,
        target=values["FEDFRESH_TARGET"] or (None if budget else _TARGET_WITHOUT_BUDGET),
        alpha=values["FEDFRESH_ALPHA"],
        beta=values["FEDFRESH_BETA"],
        reinforce=values["FEDFRESH_REINFORCE"],
        min_interval_s=values[_MIN],
        max_interval_s=values[_MAX],
        field_max_age_s=values["FEDFRESH_FIELD_MAX_AGE"],
        rules=tuple(
            _fit_rule(rule, values[_MIN], values[_MAX]) for rule in values["FEDFRESH_RULES"]
        ),
        full=values["FEDFRESH_FULL"],
        discovery=values["FEDFRESH_DISCOVERY"]
        or ("topic" if focus.has_topic else Policy.discovery),
        topical=focus.has_topic,
        patience=values["FEDFRESH_TOPIC_PATIENCE"],
        max_pages=values["FEDFRESH_MAX_PAGES"],
        max_removed=values["FEDFRESH_MAX_REMOVED"],
        hold_for_s=values["FEDFRESH_HOLD_FOR"],
        retire=values["FEDFRESH_UNLINKED"] == "retire",
        retire_archive=given.get("FEDFRESH_UNLINKED") == "retire",
        whole=snapshot or given.get("FEDFRESH_WHOLE_RUN", values["FEDFRESH_STORE"] == "sqlite"),
        snapshot=snapshot,
        auto_hints=values["FEDFRESH_AUTO_HINTS"],
    )


def _dataset(values: Mapping[str, Any], detection: Detection) -> Options | None:
    if not (key := values["FEDFRESH_ITEM_KEY"]):
        return None
    targets = ("MIRROR", "MIRROR_TABLE", "WEBHOOK", "WEBHOOK_SECRET", "WEBHOOK_PROXY")
    return Options(
        key, values["FEDFRESH_HISTORY"], detection, *(values[f"FEDFRESH_{x}"] for x in targets)
    )


def _check_redis_url(settings: BaseSettings) -> None:
    url = settings.get("REDIS_URL")
    if url and not str(url).startswith(_REDIS_SCHEMES):
        # What comes before an @ may be a password.
        shown = str(url).rpartition("@")[2]
        raise SettingError(
            f"REDIS_URL = {shown!r} is not valid. Start it with {', '.join(_REDIS_SCHEMES)}."
        )


def _fit_rule(rule: Rule, min_interval_s: float, max_interval_s: float) -> Rule:
    """Make a global limit yield where it contradicts the one limit that a rule gives."""
    low_s, high_s = rule.min_interval_s, rule.max_interval_s
    if high_s is None and low_s is not None and low_s > max_interval_s:
        return replace(rule, max_interval_s=low_s)
    if low_s is None and high_s is not None and high_s < min_interval_s:
        return replace(rule, min_interval_s=high_s)
    return rule


@dataclass(frozen=True)
class Focus:
    """Where hints come from, and which pages belong in the crawl."""

    hint_urls: tuple[str, ...]
    keywords: tuple[str, ...]
    example_urls: tuple[str, ...]
    example_files: tuple[Path, ...]
    traps: bool
    model: str | None  # as the user named it
    root: Path
    seed: int = 1

    @classmethod
    def from_values(cls, values: Mapping[str, Any], root: Path) -> Self:
        examples = values["FEDFRESH_TOPIC_EXAMPLES"]
        files = tuple(root / parse_path(name) for name in examples if not is_url(name))
        if missing := next((path for path in files if not _is_file(path)), None):
            raise SettingError(
                f"FEDFRESH_TOPIC_EXAMPLES names {str(missing)!r}, which is no file. "
                "Use http(s) URLs, or paths from the project's root."
            )
        focus = cls(
            hint_urls=values["FEDFRESH_HINT_URLS"],
            keywords=values["FEDFRESH_TOPIC"],
            example_urls=tuple(filter(is_url, examples)),
            example_files=files,
            traps=values["FEDFRESH_TRAPS"],
            model=values["FEDFRESH_TOPIC_MODEL"],
            root=root,
        )
        is_topical = values["FEDFRESH_DISCOVERY"] in ("topic", "genetic")
        if (is_topical or focus.model) and not focus.has_topic:
            name = "FEDFRESH_DISCOVERY" if is_topical else "FEDFRESH_TOPIC_MODEL"
            raise SettingError(
                f"{name} = {values[name]!r} needs a topic. "
                "Set FEDFRESH_TOPIC to keywords, or FEDFRESH_TOPIC_EXAMPLES to pages."
            )
        return focus

    @property
    def has_topic(self) -> bool:
        return bool(self.keywords or self.example_urls or self.example_files)

    def digest(self, policy: Policy) -> int:
        """Digest the settings that decide which links are followed. The defaults give 0."""
        blocks = [(rule.match.pattern, rule.block, rule.linker_importance) for rule in policy.rules]
        files = [path.name for path in self.example_files]
        topic = (self.keywords, self.example_urls, files, policy.patience)
        choices = (
            any(rule.block for rule in policy.rules) and blocks,
            self.has_topic and ((*topic, self.model) if self.model else topic),
            policy.max_pages,
            not self.traps,
        )
        return xxh32_intdigest(ascii(choices).encode()) if any(choices) else 0


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # such as a name that is too long
        return False


@dataclass(frozen=True)
class Federation:
    name: str
    secret: str | None = field(repr=False)
    roster: Path | None
    round_interval_s: float | None  # None leaves the pace to the evidence
    min_nodes: int
    shared_hosts: tuple[str, ...] | None  # of which notices are passed: any, if it is empty

    @classmethod
    def from_values(cls, values: Mapping[str, Any], root: Path) -> Self | None:
        name, secret, roster = values[_NAME], values[_SECRET], values[_ROSTER]
        shares = values["FEDFRESH_SHARE_CHANGES"]
        if name is None:
            if shares:
                raise SettingError(f"FEDFRESH_SHARE_CHANGES needs a federation. Set {_NAME}.")
            return None
        if secret is None and roster is None:
            raise SettingError(
                f"{_NAME} = {name!r} does not say who may join. Set {_SECRET} or {_ROSTER}."
            )
        if secret is not None and roster is not None:
            raise SettingError(
                f"{_ROSTER} = {str(roster)!r} conflicts with {_SECRET}. Keep one of them."
            )
        interval_s, min_nodes = values["FEDFRESH_ROUND_INTERVAL"], values["FEDFRESH_MIN_NODES"]
        hosts = () if shares is True else shares or None
        return cls(name, secret, roster and root / roster, interval_s, min_nodes, hosts)
