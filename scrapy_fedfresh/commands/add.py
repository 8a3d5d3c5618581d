"""``scrapy fedfresh add``."""

import argparse
import json
import sys
from pathlib import Path
from urllib.parse import urlsplit

from scrapy.settings import Settings
from scrapy.utils.url import url_is_from_any_domain

from scrapy_fedfresh.commands.printing import counted, print_json, print_table
from scrapy_fedfresh.commands.selection import page_keys
from scrapy_fedfresh.commands.state import State, add_spider_options, opened
from scrapy_fedfresh.commands.steering import QUEUED, carry_out
from scrapy_fedfresh.commands.url_list import Listed, UrlList, read_url_list
from scrapy_fedfresh.coordinator.orders import PAGES_PER_ORDER, Subject
from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.settings.values import is_url, parse_positive

MOST_SHOWN = 50
_KNOWN = "it is known already"


def add_options(parser: argparse.ArgumentParser) -> None:
    add_spider_options(parser)
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="FILE_OR_URL",
        help="a URL, or a list of them as text, CSV or JSON Lines; - is standard input",
    )
    parser.add_argument(
        "--callback",
        default="",
        metavar="NAME",
        help="the spider's method for these pages (default: a rule that matches, or else parse)",
    )
    parser.add_argument(
        "--column",
        default="",
        metavar="NAME",
        help="the column or key with the URLs, where several have some",
    )
    parser.add_argument(
        "--importance", type=parse_positive, metavar="N", help="for pages that are given none"
    )


def run(opts: argparse.Namespace, settings: Settings) -> int:
    lists = [_read(source, opts.column) for source in opts.sources]  # all, before anything is added
    skipped = [
        {"source": name, **skip._asdict()} for name, found in lists for skip in found.skipped
    ]
    with opened(opts, settings, create=True) as state:
        if opts.callback and not callable(getattr(state.spider_class, opts.callback, None)):
            raise FedfreshError(f"The spider has no method {opts.callback!r}. Correct --callback.")
        wanted: dict[int, tuple[str, Listed]] = {}
        keys = page_keys(state)
        for name, found in lists:
            for listed in found.urls:
                key = keys.of_url(listed.url)
                if cause := "it is listed twice" if key in wanted else _refusal(state, listed.url):
                    skipped.append(_skip(name, listed, cause))
                else:
                    wanted[key] = name, listed
        known = _known(state, list(wanted))
        subjects: list[Subject] = []
        for key, (name, listed) in wanted.items():
            importance = float(listed.importance or opts.importance or 0)
            if key in known:
                skipped.append(
                    _skip(name, listed, _KNOWN + ", and has this importance now" * bool(importance))
                )
            if importance or key not in known:
                subjects.append((key, listed.url, opts.callback, importance))
        done = carry_out(state, "add", subjects)
    _report(opts, len(wanted) - len(known), skipped, done=done)
    return 0 if wanted else 1


def _read(source: str, column: str) -> tuple[str, UrlList]:
    if is_url(source):
        return "argument", read_url_list(json.dumps([source]).encode(), "argument")
    try:
        data = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
    except OSError as error:
        raise FedfreshError(
            f"{source} cannot be read ({error.strerror}). Give a file, or a URL with its https://."
        ) from None
    found = read_url_list(data, source, column)
    if not (found.urls or found.skipped):
        raise FedfreshError(f"{source} lists no URLs. Put one on each line.")
    return source, found


def _refusal(state: State, url: str) -> str | None:
    domains = getattr(state.spider_class, "allowed_domains", None)
    if isinstance(domains, list | tuple) and domains:
        hosts = [domain.partition(":")[0] for domain in domains if domain]
        if not url_is_from_any_domain(f"//{urlsplit(url).hostname}", hosts):
            return "it is outside the spider's allowed_domains"
    return "a rule in FEDFRESH_RULES blocks it" if state.config.policy.blocking(url) else None


def _known(state: State, keys: list[int]) -> set[int]:
    starts = range(0, len(keys), PAGES_PER_ORDER)
    return {key for n in starts for key in state.store.find(keys[n : n + PAGES_PER_ORDER])}


def _skip(source: str, listed: Listed, cause: str) -> dict[str, object]:
    return {"source": source, "line": listed.line, "text": listed.url, "cause": cause}


def _report(
    opts: argparse.Namespace, added: int, skipped: list[dict[str, object]], *, done: bool
) -> None:
    skipped.sort(key=lambda skip: (skip["source"], skip["line"]))
    if opts.json:
        print_json({"added": added, "skipped": skipped, "applied": done})
        return
    print(f"Added {counted(added, 'page')}, and skipped {len(skipped):,}{':' if skipped else '.'}")
    print_table(
        ((f"{x['source']}, line {x['line']}", x["cause"], x["text"]) for x in skipped[:MOST_SHOWN]),
        indent="  ",
    )
    if len(skipped) > MOST_SHOWN:
        print(f"  and {len(skipped) - MOST_SHOWN:,} more, which --json lists.")
    if added and not opts.callback:
        print("New pages go to a rule that matches them, or else to parse. See --callback.")
    if not done:
        print(QUEUED)
