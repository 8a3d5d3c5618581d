"""What was added, changed and removed over time, counted from the dataset's events."""

from collections import Counter
from typing import Any

from scrapy_fedfresh.commands.printing import PAST_TENSE, iso
from scrapy_fedfresh.commands.state import State
from scrapy_fedfresh.storage.items import ItemReader

# The newest are read, so that a long log does not make the report slow.
MOST_EVENTS = 100_000
MOST_STEPS = 60
MOST_FIELDS = 10

_STEPS_S = (1, 10, 60, 600, *(3600 * n for n in (1, 6, 24, 7 * 24, 28 * 24, 365 * 24)))


def item_changes(state: State) -> dict[str, Any] | None:
    if (head := state.dataset) is None:
        return None
    after = max(head.first - 1, head.last - MOST_EVENTS)
    fields: Counter[str] = Counter()
    events = []
    for event in ItemReader(state.store).events(after, head.last):
        events.append((event.at, PAST_TENSE[event.op]))
        if event.fields:
            fields.update(event.fields)
    totals = Counter(op for _, op in events)
    return {
        "items": head.items,
        "since": iso(min(events)[0]) if events else None,
        "complete": after == 0,
        **{op: totals[op] for op in PAST_TENSE.values()},
        **_steps(events, state.updated_at),
        "fields": [{"field": name, "changes": n} for name, n in fields.most_common(MOST_FIELDS)],
    }


def _steps(events: list[tuple[float, str]], crawled_at: float) -> dict[str, Any]:
    if not events:
        return {"step_s": None, "steps": []}
    start, end = min(events)[0], max(max(events)[0], crawled_at)
    step_s = next((x for x in _STEPS_S if end // x - start // x < MOST_STEPS), _STEPS_S[-1])
    counts = Counter((at // step_s, op) for at, op in events)
    steps = [
        {"at": number * step_s} | {op: counts[number, op] for op in PAST_TENSE.values()}
        for number in range(int(start // step_s), int(end // step_s) + 1)
    ]
    return {"step_s": step_s, "steps": steps}
