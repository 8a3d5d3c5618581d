"""Why a page's items are not the stored ones, and what to do about it."""

from typing import NamedTuple

from scrapy_fedfresh.commands.state import State
from scrapy_fedfresh.commands.verify.recorder import NOT_STORED, Page, Recorder
from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.model.columns import Hint, Records
from scrapy_fedfresh.monitoring.holds import describe, hold_on


class Advice(NamedTuple):
    cause: str
    cure: str


_NOT_THE_PAGE = (
    "If a field is noise, name it in FEDFRESH_IGNORE_FIELDS. If it depends on what another page "
    'has set, give that page meta={"fedfresh_always": True}. If it depends on the date or on a '
    "download in the callback, set FEDFRESH_VALIDATORS=False."
)
_NOT_ON_CARDS = (
    "Only a sample of pages is fetched for such changes. To find them sooner, give these pages a "
    '"max_interval" in FEDFRESH_RULES, or set FEDFRESH_AUTO_HINTS=False.'
)


def diagnose(
    state: State, page: Page, recorder: Recorder, fields: tuple[str, ...], *, rebased: bool
) -> Advice:
    refresh = f"Run `scrapy fedfresh refresh {state.spider} URL`, and crawl."
    if page is recorder.run:
        return Advice("The start yields other items than in the last crawl.", "Crawl again.")
    if page.is_repeat:
        return Advice(
            "The spider requests this URL in several ways, which the crawl takes for one page.",
            'Give the other requests meta={"fedfresh": False}.',
        )
    if page.row is None:
        return _of_unknown(state, page, refresh)
    if hold := hold_on(page.row, state.holds):
        return Advice(f"It is held. {describe(hold)}", state.cure.of(hold))
    if not page.record.version:
        return _of_unfetched(page.row, refresh)
    if page.absence and not page.items:
        return Advice(f"{page.absence}, and the crawl still holds its items.", refresh)
    if not page.was_reached:
        return Advice(
            "Nothing that the spider requests leads to it any more.",
            "Crawl again. That removes it, or with FEDFRESH_UNLINKED=keep lets it pass.",
        )

    row, number = page.row, state.policy.rule_number(page.url)
    rule = state.policy.rules[number - 1] if number else None
    change = f"the change in {', '.join(fields)}" if fields else "this change"
    card_shows = recorder.cards.shows_change(row)
    is_as_fetched = recorder.offline is not None or (page.has_same_body and not page.has_steps)
    is_reused = state.policy.whole and page.record.responses > 0
    candidates = (
        (
            rebased,
            "It was stored under other settings of what counts as a change.",
            f"Give the same -s options as the crawl had. Or else: {refresh}",
        ),
        (
            page.record.code != recorder.code_digest and (is_as_fetched or not is_reused),
            "The spider's code or its scope has changed since it was parsed.",
            "Crawl again." if is_reused else "Crawl once with FEDFRESH_FULL=True.",
        ),
        (
            is_as_fetched and is_reused,
            "The page is as it was, so its items depend on something else.",
            "Crawl again. If a field is noise, name it in FEDFRESH_IGNORE_FIELDS.",
        ),
        (
            rule and (rule.block or not rule.revisit),
            "A rule in FEDFRESH_RULES keeps it from being revisited.",
            "Change the rule, if the page matters.",
        ),
        (
            row["failures"],
            "Its last fetch failed, so an older version was kept.",
            f"See the crawl's log and `scrapy fedfresh status`. {refresh}",
        ),
        (
            is_as_fetched,
            "The page is as it was, so its items depend on something else.",
            _NOT_THE_PAGE,
        ),
        (
            page.record.volatile,
            "It has changed on each of its latest fetches.",
            "`scrapy fedfresh status --detail` shows what differs, and whether that may be noise.",
        ),
        (
            page.has_same_validators and not page.has_same_body,
            "It has changed but its ETag or Last-Modified has not, so a 304 hides the change.",
            'Set FEDFRESH_VALIDATORS=False, or "validators": False in a rule.',
        ),
        (
            state.settings.getbool("HTTPCACHE_ENABLED"),
            "It has changed, and the crawl may be reading it from Scrapy's HTTP cache.",
            "Turn HTTPCACHE_ENABLED off, or set HTTPCACHE_EXPIRATION_SECS.",
        ),
        (
            row["twin"],
            "It has changed, and is taken for a duplicate of another page.",
            refresh,
        ),
        (
            card_shows,
            "It has changed, and so has its card on a list, since the crawl last followed that up.",
            f"A later run will find it. To have it now: {refresh}",
        ),
        (
            card_shows is False,
            f"The crawl relies on its card on a list, which does not show {change}.",
            f"{_NOT_ON_CARDS} To have it now: {refresh}",
        ),
        (
            row["hint"] & Hint.VOUCHED and not row["channel"],
            "It has changed, and its sitemap or listing had not said so when it was last read.",
            f"A later run will find it. To have it now: {refresh}",
        ),
    )
    return next(
        (Advice(cause, cure) for holds, cause, cure in candidates if holds),
        Advice(
            "It has changed since it was last fetched.",
            f"{refresh} A higher FEDFRESH_TARGET or FEDFRESH_BUDGET finds changes sooner.",
        ),
    )


def of_failure(page: Page) -> Advice:
    if page.failure == NOT_STORED:
        return Advice(
            "It or one of its steps has no stored response for the request that is now made.",
            "Verify without --offline. Pages that only it leads to were not checked either.",
        )
    return Advice(
        f"It or one of its steps failed in this run ({page.failure}).",
        "Verify again later. Pages that only it leads to were not checked either.",
    )


def _of_unknown(state: State, page: Page, refresh: str) -> Advice:
    while not (why := state.why_left_out(page.url)) and page.parent and page.parent.row is None:
        page = page.parent
    if why:
        return Advice(
            f"It, or a page that leads to it, was left out: {why}.",
            "Change that setting, if the page matters.",
        )
    if page.parent is None:
        return Advice("It, or the start request that leads to it, is new.", "Crawl again.")
    return Advice(
        f"The crawl has not seen the link to it, by way of {page.parent.url}.",
        "Crawl again, which reads every list. If that page is none: "
        + refresh.replace(" URL`", f" '{page.parent.url}'`"),
    )


def _of_unfetched(row: Records, refresh: str) -> Advice:
    if row["flags"] & Flag.GONE:
        return Advice("It was found gone, and has come back.", refresh)
    if row["failures"]:
        return Advice("The crawl's fetches of it have failed.", f"See the crawl's log. {refresh}")
    return Advice(
        "It is waiting for its first fetch.",
        "Crawl again, or raise FEDFRESH_BUDGET if it is spent.",
    )
