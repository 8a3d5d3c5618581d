"""Puts holds into words, for the log and for every command."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from scrapy_fedfresh.graph.pages import Flag, host_id
from scrapy_fedfresh.model.columns import Records
from scrapy_fedfresh.storage.holds import Hold

#: The log and the terminal tell of so many holds, and count the rest.
MOST_TOLD = 10
_LONGEST_EXAMPLE = 200

_CAUSES = {
    "gone": (
        "The site may be down, blocking the crawl or redesigned. Or the spider skips what its own "
        "back end already has: it must yield every item, as one that it leaves out counts as "
        "removed."
    ),
    "empty": "A redesign may have broken that field's selector.",
    "same": "The site may be showing a login wall or a block page.",
    "archived": "An earlier release kept such pages by default, so they stay until you choose.",
}
_GATE_CAUSES = {
    "dataset": "A pipeline may be dropping them, or FEDFRESH_ITEM_KEY no longer tells them apart. ",
    "mirror": "The state may be new, or another crawl may have filled the table. ",
}


def describe(hold: Hold) -> str:
    """Say what is held, with examples."""
    share = f"{'About ' if hold.is_estimate else ''}{hold.count:,} of {hold.total:,}"
    items = f"items of class {hold.item_class}" if hold.item_class not in ("", "dict") else "items"
    field = f"the field {hold.field!r}" if hold.field else "a field"
    if hold.gate == "mirror":
        harm = f"rows in the mirror's table {hold.host} would be removed"
    elif hold.kind == "archived":
        harm = f"pages with items on {hold.host} have no link to them, and would be removed"
    else:
        fates = {
            "gone": "be removed",
            "empty": f"have no value in {field}",
            "same": f"all say the same in {field}",
        }
        harm = f"{items} on {hold.host} would {fates[hold.kind]}"
    examples = ", ".join(x[:_LONGEST_EXAMPLE] for x in hold.examples)
    return f"{share} {harm}{f', such as {examples}' if examples else ''}."


@dataclass(frozen=True)
class Cure:
    """Says what may have caused a spider's holds, and how they end."""

    spider: str
    state: str
    hold_for_s: float | None

    def ends_at(self, hold: Hold) -> float | None:
        return None if self.hold_for_s is None else hold.since + self.hold_for_s

    def of(self, hold: Hold) -> str:
        approve = f"run `scrapy fedfresh approve {self.spider}`"
        if self.state != self.spider:
            approve += " with the crawl's -a and -s options"
        if hold.kind == "archived":
            ways = (
                "To keep them, set FEDFRESH_UNLINKED=keep. "
                f"To remove them, set FEDFRESH_UNLINKED=retire or {approve}."
            )
        else:
            ways = (
                "The hold ends by itself once the site or the spider is mended. "
                f"If the change is real, {approve}."
            )
        limit = "FEDFRESH_HOLD_FOR can limit how long a hold lasts."
        if (at := self.ends_at(hold)) is not None:
            when = datetime.fromtimestamp(at, UTC)
            limit = f"FEDFRESH_HOLD_FOR lets it through after {when:%Y-%m-%d %H:%M} UTC."
        return f"{_GATE_CAUSES.get(hold.gate, '')}{_CAUSES[hold.kind]} {ways} {limit}"


def largest_first(holds: Iterable[Hold]) -> list[Hold]:
    return sorted(holds, key=lambda hold: (-hold.count, hold.name))


def held_items(holds: Iterable[Hold]) -> int:
    """Holds on one host and class mostly concern the same items, so the largest counts."""
    counts: Counter[tuple[str, str]] = Counter()
    for hold in holds:
        counts |= Counter({(hold.host, hold.item_class): hold.count})
    return counts.total()


def hold_on(page: Records, holds: Iterable[Hold]) -> Hold | None:
    """Return the first of these holds that may be what keeps a page as it was."""
    flags = int(page["flags"])
    concerns = {
        "gone": flags & (Flag.HELD | Flag.KEPT),
        "empty": flags & Flag.HELD,
        "same": flags & Flag.HELD,
        "archived": flags & Flag.ARCHIVED and flags & Flag.UNLINKED,
    }
    on_host = (x for x in holds if x.gate == "pages" and host_id(x.host) == page["host"])
    return next((hold for hold in on_host if concerns[hold.kind]), None)
