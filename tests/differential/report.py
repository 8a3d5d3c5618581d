"""Says in one line why a scenario failed, or tells all that happened in it."""

from collections import Counter
from textwrap import fill
from traceback import format_exception

from tests.differential.hold_oracle import describe_hold
from tests.differential.runner import Gone


def summary(scenario, rounds, differences):
    first = differences[0]
    lines = first.detail.splitlines()
    detail = " ".join(lines[:1] + lines[1:][-3:])  # with the end of any traceback
    counts = Counter(difference.kind for difference in differences)
    kinds = ", ".join(f"{count} {kind}" for kind, count in counts.items())
    return (
        f"seed {scenario.seed} [{scenario}] {kinds}; "
        f"{_title(rounds[first.round])}: {first.kind} {detail}"
    )


def explanation(scenario, rounds, differences):
    products = scenario.days[0].shop.products.values()
    related = "related" in scenario.patterns
    lines = [
        f"seed {scenario.seed} [{scenario}], {scenario.page_size} to a list page",
        _row("shop", (f"{x.sku}:{x.category}:{x.price}{_related(x) * related}" for x in products)),
    ]
    for number, each in enumerate(rounds):
        lines.append(f"\n{_title(each)}")
        if each.kind == "daily":
            lines += [f"  edit     {edit}" for edit in each.day.edits]
        lines.append(_row("stock", map(_hit, each.stock.hits)))
        lines.append(_row("tested", map(_hit, each.tested.hits)))
        lines.append(_row("output", map(_event, each.tested.events)))
        if each.unsure:
            lines.append(_row("unsure", map(_short, sorted(each.unsure))))
        lines += [f"  hold     {describe_hold(hold)}" for hold in each.tested.holds]
        if each.tested.signals:
            lines.append(_row("dataset", map(_signal, each.tested.signals)))
        lines += [f"  log      {line}" for line in dict.fromkeys(map(_logged, each.tested.log))]
        lines += [f"  {x.kind.upper():8} {x.detail}" for x in differences if x.round == number]
    return "\n".join(lines)


def _title(round_):
    if round_.kind != "daily":
        return f"{round_.kind} run"
    return f"day {round_.day.number}" + "".join(f" ({name})" for name in round_.day.troubles)


def _row(label, words):
    text = " ".join(words) or "-"
    return fill(text, 160, initial_indent=f"  {label:9}", subsequent_indent=" " * 11)


def _related(product):
    return "".join(f">{sku}" for sku in product.related)


def _hit(hit):
    note = f"({hit.kind})" if hit.kind in ("notice", "home", "empty") else ""
    status = f"={hit.status}" * (hit.status != 200)
    return f"{'POST:' * (hit.method == 'POST')}{_short(hit.path)}{status}{note}"


def _event(event):
    if isinstance(event, Gone):
        return f"gone:{_short(event.path)}"
    status = f"={event.item['status']}" if "status" in event.item else ""
    return f"{event.item['type']}:{event.item['id']}{status}{'*' * event.reused}"


def _signal(signal):
    key, before, after = signal
    return f"{'+' if before is None else '-' if after is None else '~'}{key}"


def _short(path):
    return path.replace("/product/", "p")


def _logged(record):
    if not record.exc_info:
        return record.getMessage()
    # The innermost frame and the exception.
    cause = "".join(format_exception(*record.exc_info)[-2:]).rstrip()
    return f"{record.getMessage().splitlines()[0]}\n{cause}"
