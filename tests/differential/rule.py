"""The rule for holds, applied to the items of two stock runs. It shares no code with the add-on.

The shop is one host, and all its items are dicts, so they are judged together. "The items
concerned" by a field may be those that had it, or all of them. A hold is right if either reading
calls for it, and required if both do.
"""

from collections import Counter

MAX_REMOVED = 0.5
LEAST, LEAST_OF_ALL = 10, 4
#: A field tells items apart if it has this many values for each of them.
TELLING = 0.75


def allows_hold(before, after):
    """Each argument has items by their keys."""
    return any(_is_too_many(count, total) for count, total in _harms(before, after))


def requires_hold(before, after):
    return any(_is_too_many(count, len(before)) for count, _ in _harms(before, after))


def _harms(before, after):
    """Yield for each kind of harm how many items it befalls, and how many it could."""
    yield len(before) - len(after), len(before)
    for name in {name for item in before.values() for name in item}:
        had = {key: item[name] for key, item in before.items() if item.get(name)}
        now = {key: after[key].get(name) for key in had.keys() & after.keys()}
        yield sum(not value for value in now.values()), len(had)
        if len(set(had.values())) >= TELLING * len(had):
            changed = Counter(value for key, value in now.items() if value and value != had[key])
            yield max(changed.values(), default=0), len(had)


def _is_too_many(count, total):
    return count > MAX_REMOVED * total and count >= (LEAST_OF_ALL if count == total else LEAST)
