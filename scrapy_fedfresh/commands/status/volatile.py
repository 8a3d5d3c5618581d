"""What ``status`` says of pages that change on every fetch. Only the user knows what is noise."""

import json
import re
import shlex
from typing import Any

from scrapy_fedfresh.change import Detection
from scrapy_fedfresh.change.volatile import RESTLESS_AFTER, VolatileFields
from scrapy_fedfresh.commands.state import State
from scrapy_fedfresh.storage.page_record import PageRecord

_FIELDS, _SELECTORS = "FEDFRESH_IGNORE_FIELDS", "FEDFRESH_IGNORE"
_SETTINGS = {"items": _FIELDS, "html": _SELECTORS, "xml": _SELECTORS}
_BARE_FIELD = re.compile(r"(?![Nn]one$)[\w.-]+", re.ASCII)
_RULE = "a min_interval in FEDFRESH_RULES limits what the page costs"
_TEXT = (
    "Is its text meant to change? No one part of it could be blamed. If not, FEDFRESH_SELECT "
    "narrows the comparison to the part that matters."
)
# For pages that no setting is known to quiet.
_QUESTIONS = {
    "items": f"Are its items meant to come and go? If not, have the spider skip those, or {_RULE}.",
    "links": (
        "Are its links, or the data passed with them, meant to change? If not, have the spider "
        f"skip those links or strip their tokens. {_FIELDS} also covers keys of cb_kwargs and meta."
    ),
    "html": _TEXT,
    "xml": _TEXT,
    "json": (
        "Is this JSON meant to change? If not, have the spider yield what matters as items, "
        "which FEDFRESH_DETECT=auto then compares in its place."
    ),
    "bytes": (
        "Are its bytes meant to change? If not, FEDFRESH_DETECT=auto compares items, or the text "
        f"of HTML, JSON and XML. For other files, {_RULE}."
    ),
}


def restless_pages(state: State, keys: list[int]) -> list[dict[str, Any]]:
    pages = []
    for _, detail in state.store.find(keys).values():
        memo = PageRecord.unpack(detail.memo)
        changes, unrest = memo.changes_in_a_row(), VolatileFields.unpack(memo.unrest)
        if unrest and changes >= RESTLESS_AFTER:
            page = {"url": detail.url, "changes_in_a_row": changes, "compared_by": unrest.kind}
            differs = [{"where": x, "text": text or None} for x, text in unrest.culprits.items()]
            pages.append(page | {"differs": differs} | remedy(unrest, state.config.detection))
    return sorted(pages, key=lambda page: (page["setting"] is None, page["url"]))


def remedy(unrest: VolatileFields, detection: Detection) -> dict[str, Any]:
    """Return a question for the user, and the setting that would ignore what differs, if any."""
    name, culprits = _SETTINGS.get(unrest.kind), list(unrest.culprits)
    if name is None or not culprits:
        return {"question": _QUESTIONS[unrest.kind], "setting": None}
    ignored = detection.ignore_fields if name == _FIELDS else detection.ignore
    values = list(dict.fromkeys([*ignored, *unrest.ignored, *culprits]))
    if set(culprits) <= set(ignored):
        question = "The settings now ignore this, so the next fetch should find the page quiet."
    else:
        question = "Is that noise? If it is a real change, such as a price, leave it. To ignore it:"
    return {"question": question, "setting": f"{name}={shlex.quote(_as_text(name, values))}"}


def _as_text(name: str, values: list[str]) -> str:
    if name == _FIELDS and all(map(_BARE_FIELD.fullmatch, values)):
        return ",".join(values)
    return values[0] if name == _SELECTORS and len(values) == 1 else json.dumps(values)
