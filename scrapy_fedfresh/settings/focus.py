"""The settings that say where hints come from, and which pages belong in the crawl."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from xxhash import xxh32_intdigest

from scrapy_fedfresh.discovery.topic.words import Keywords
from scrapy_fedfresh.errors import SettingError
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.settings.values import parse_list, parse_path


@dataclass(frozen=True)
class Focus:
    hint_urls: tuple[str, ...]
    keywords: tuple[str, ...]
    example_urls: tuple[str, ...]
    example_files: tuple[Path, ...]
    traps: bool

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
        )
        if values["FEDFRESH_DISCOVERY"] == "topic" and not focus.has_topic:
            raise SettingError(
                "FEDFRESH_DISCOVERY = 'topic' needs a topic. "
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
        choices = (
            any(rule.block for rule in policy.rules) and blocks,
            self.has_topic and (self.keywords, self.example_urls, files, policy.patience),
            policy.max_pages,
            not self.traps,
        )
        return xxh32_intdigest(ascii(choices).encode()) if any(choices) else 0


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # such as a name that is too long
        return False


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


def parse_keywords(value: object) -> tuple[str, ...]:
    fix = 'Use a list of words or phrases, such as ["solar", "heat pump"].'
    keywords = parse_list(value, fix)
    try:
        Keywords(keywords)
    except ValueError as error:
        raise ValueError(f"{str(error).rstrip('.')}. {fix}") from None
    return keywords


def parse_examples(value: object) -> tuple[str, ...]:
    if isinstance(value, list | tuple):
        value = [str(name) if isinstance(name, Path) else name for name in value]
    return parse_list(value, "Use a list of URLs or files of pages that are on the topic.")
