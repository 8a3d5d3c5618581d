"""What other members' notices have done for a crawl, for ``status`` and the report."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec.structs import asdict

from scrapy_fedfresh.commands.printing import counted
from scrapy_fedfresh.errors import CorruptError
from scrapy_fedfresh.storage.base import Store
from scrapy_fedfresh.storage.notices import NOTICES

#: Why batches are dropped.
FAULTS = {
    "forged": "not sealed with the members' key",
    "replayed": "read before",
    "wrong_size": "of a size that no member sends",
    "malformed": "with contents that make no sense",
    "from_the_future": "dated in the future",
    "other_release": "from another release",
}


def notices_status(store: Store) -> dict[str, Any] | None:
    """A malformed record counts as none, as it does for a crawl."""
    with suppress(CorruptError):
        if record := NOTICES.read(store):
            tally = record.tally
            return {
                "members": record.members,
                **asdict(tally),
                "dropped": dict.fromkeys(FAULTS, 0) | tally.dropped,
                "spared": round(tally.spared),
            }
    return None


def describe_notices(notices: dict[str, Any]) -> str:
    """Give the gain, or else say why there is none."""
    spared, learned, members = notices["spared"], notices["learned"], notices["members"]
    gain = f"spared about {counted(spared, 'fetch')}, and revealed {counted(learned, 'change')}"
    if members:
        return f"Notices from {counted(members, 'other member')} have {gain}."
    if spared or learned:
        return f"Notices have {gain}. No other member now has pages in common."
    if notices["bytes_sent"] or notices["bytes_read"]:
        return "Notices have spared nothing, as no other member has pages in common."
    return "No notices have passed yet. They need Redis, and a shared host that takes no login."


def traffic_rows(notices: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for way in ("sent", "read"):
        size = counted(notices[f"bytes_{way}"], "byte")
        yield way.title(), f"{counted(notices[way], 'notice')}, {size}"
    for fault, count in notices["dropped"].items():
        if count:
            yield "Dropped", f"{counted(count, 'batch')} {FAULTS.get(fault, fault)}"
