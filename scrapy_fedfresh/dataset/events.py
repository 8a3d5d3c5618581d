"""Events as users see them, in ``changes --items``, ``history`` and the webhook."""

from datetime import UTC, datetime
from typing import Any

from scrapy_fedfresh.dataset.values import for_json, unpack
from scrapy_fedfresh.storage.items import Event


def as_json(event: Event) -> dict[str, Any]:
    return {
        "cursor": event.cursor,
        "time": datetime.fromtimestamp(event.at, UTC).isoformat(timespec="microseconds"),
        "op": event.op,
        "key": event.key,
        "url": event.url,
        "before": event.before and for_json(unpack(event.before)),
        "after": event.after and for_json(unpack(event.after)),
        "fields": event.fields,
    }
