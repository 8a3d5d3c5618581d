"""Finding a state's pages by URL or by pattern."""

import argparse
import re

from scrapy import Request
from w3lib.url import canonicalize_url

from scrapy_fedfresh.commands.state import State
from scrapy_fedfresh.crawl.requests.page_keys import PageKeys
from scrapy_fedfresh.discovery.traps.session_ids import SessionIds
from scrapy_fedfresh.discovery.traps.stored import Guesses
from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.settings.values import is_url
from scrapy_fedfresh.storage.schema import IGNORED_PARAMS, TRAPS, PageRecord

_REGEX_SIGNS = re.compile(r"[\\^$\[(|]|\.[*+]")
# A scan for a page that has no plain GET's key must not make an answer slow.
MOST_SCANNED = 20_000


def add_selection_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "pages",
        nargs="*",
        metavar="URL_OR_PATTERN",
        help="a page's URL, a pattern with * such as '/sale/*', or a regular expression",
    )
    parser.add_argument(
        "--match",
        "--pattern",
        action="append",
        default=[],
        metavar="REGEX",
        help="search URLs for this regular expression, even if it looks like a URL",
    )


def page_keys(state: State) -> PageKeys:
    """Return the keys that the store has, which only a crawl brings in line with the settings."""
    stored = IGNORED_PARAMS.read(state.store)
    return PageKeys(state.fingerprinter, stored.names if stored else ())


def session_ids(state: State) -> SessionIds:
    stored = Guesses.unpack(TRAPS.read(state.store)).session_ids
    return SessionIds(stored, lambda key: bool(state.store.find([key])))


def find_page(state: State, url: str) -> int | None:
    """Return the key of the page at a URL, or else of one that was redirected there."""
    if not is_url(url):
        return None
    if state.store.find([key := page_keys(state).of_url(url)]):
        return key
    if "=" in url and (owner := session_ids(state).key_of(url)) and state.store.find([owner]):
        return owner
    wanted, redirected = canonicalize_url(url), None
    ending = Request(url).url.encode()
    for scanned, (key, detail) in enumerate(state.store.details()):
        if scanned >= MOST_SCANNED:
            break
        if detail.url in (url, wanted, ending.decode()):
            return key
        if redirected is None and detail.record and ending in detail.record:
            redirected = (
                key if PageRecord.unpack(detail.record).final_url == ending.decode() else None
            )
    return redirected


def select(state: State, opts: argparse.Namespace, *, reopen: bool = False) -> dict[int, str]:
    """Return the keys and URLs of the pages that the options name. Each must name some.

    To ``reopen`` a trap, a URL that was left out stands for the page that links to it.
    """
    if not (opts.pages or opts.match):
        raise FedfreshError("Name the pages: give URLs or patterns, or --match . for all.")
    chosen: dict[int, str] = {}
    patterns = {text: _compile(text) for text in opts.match}
    for text in opts.pages:
        key = find_page(state, text)
        if key is None and reopen:
            key = Guesses.unpack(TRAPS.read(state.store)).traps.parent_of(text)
        if key is not None and (found := state.store.find([key])):
            chosen[key] = found[key][1].url
        elif is_url(text) and not ("*" in text or _REGEX_SIGNS.search(text)):
            raise unknown_page(state, text)
        else:
            patterns[text] = _as_pattern(text)
    if patterns:
        chosen |= _matching(state, patterns)
    return chosen


def unknown_page(state: State, url: str) -> FedfreshError:
    if not is_url(url):
        return FedfreshError(f"{url!r} is not a whole URL. Begin it with https:// or http://.")
    if why := state.why_left_out(url):
        return FedfreshError(f"{url} was left out of {state.name}: {why}.")
    return FedfreshError(
        f"{url} is not a known page of {state.name}. Give the URL as the spider yields it, "
        f"or seed it with `scrapy fedfresh add {state.spider} URL`."
    )


def _matching(state: State, patterns: dict[str, re.Pattern[str]]) -> dict[int, str]:
    chosen, unused = {}, set(patterns)
    for key, detail in state.store.details():
        hits = [text for text, pattern in patterns.items() if pattern.search(detail.url)]
        if hits:
            chosen[key] = detail.url
            unused.difference_update(hits)
    if unused:
        raise FedfreshError(
            f"No page of {state.name} matches {min(unused)!r}, so nothing was done. "
            "A pattern is searched for anywhere in the URL."
        )
    return chosen


def _as_pattern(text: str) -> re.Pattern[str]:
    if "*" not in text or _REGEX_SIGNS.search(text):
        return _compile(text)
    # As a regular expression, "/p/*" would match "/pricing" too.
    return re.compile(".*".join(map(re.escape, text.split("*"))) + "$")


def _compile(text: str) -> re.Pattern[str]:
    if not text:
        raise FedfreshError("A pattern is empty. Use --match . if you mean every page.")
    try:
        return re.compile(text)
    except (re.error, OverflowError) as error:
        raise FedfreshError(f"{text!r} is not a regular expression: {error}. Correct it.") from None
