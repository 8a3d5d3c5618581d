"""Why a page must be fetched, whatever the model thinks of it.

A row keeps a bit for each reason until a visit has met it. All that follows from a reason is in
its line of the table, and other code asks only through the masks below.
"""

from enum import IntFlag
from typing import NamedTuple


class Reason(IntFlag):
    """The bits of the ``reasons`` column, which are part of the stored format."""

    REFRESH = 1
    UNDELIVERED = 1 << 1
    NEW_DATA = 1 << 2
    LINKED = 1 << 3
    UNLINKED = 1 << 4
    NO_RESPONSE = 1 << 5
    UNDATED = 1 << 6
    FULL = 1 << 7
    RESEND = 1 << 8
    HINT = 1 << 9
    WITNESS = 1 << 10
    LIST = 1 << 11
    SESSION = 1 << 12
    SHIFTED = 1 << 13
    APPROVED = 1 << 14


class Terms(NamedTuple):
    says: str  # to the user, in ``explain``
    owed: bool = True  # users lack something until then, so no rule against revisits stops it
    waits: bool = False  # for the page's minimum interval
    validators: bool = False  # a 304 will do
    reuse: bool = False  # the stored response will do
    ahead: bool = False  # of the pages that are merely old
    overrules: bool = False  # every guess, such as that of a trap


#: By rank. ``explain`` gives the first that holds.
TERMS = {
    Reason.REFRESH: Terms("it was refreshed", ahead=True, overrules=True),
    Reason.UNDELIVERED: Terms("its last visit did not deliver all its items"),
    Reason.NEW_DATA: Terms("its request has changed, or that of a page under it must be made anew"),
    Reason.LINKED: Terms("a new link or a seed has named it"),
    Reason.UNLINKED: Terms("nothing links to it any more, so it is checked"),
    Reason.NO_RESPONSE: Terms("it has no stored response that would do"),
    Reason.APPROVED: Terms("a hold that concerns it is over"),
    Reason.UNDATED: Terms("the age of its stored version is not known"),
    Reason.FULL: Terms("FEDFRESH_FULL asked for every page"),
    Reason.RESEND: Terms("its items are to pass through the pipelines once more", reuse=True),
    Reason.HINT: Terms(
        "a related page or a duplicate of it tells of a change", owed=False, waits=True, ahead=True
    ),
    Reason.WITNESS: Terms(
        "it may show where a link or an item has gone",
        owed=False,
        waits=True,
        validators=True,
        ahead=True,
    ),
    Reason.SHIFTED: Terms(
        "a list of its kind has changed, and a snapshot needs them all from one time",
        owed=False,
        validators=True,
        ahead=True,
    ),
    Reason.LIST: Terms(
        "it is a list, which every run reads", owed=False, waits=True, validators=True, ahead=True
    ),
    Reason.SESSION: Terms(
        "it is a context page, which runs before the pages under it", owed=False, ahead=True
    ),
}


def _mask(term: str, value: bool = True) -> int:
    return sum(int(reason) for reason, terms in TERMS.items() if getattr(terms, term) == value)


OWED = _mask("owed")
AT_ONCE = _mask("waits", False)
IN_FULL = _mask("validators", False)
MET_BY_REUSE = _mask("reuse")
NEEDS_FETCH = _mask("reuse", False)
AHEAD = _mask("ahead")
OVERRULING = _mask("overrules")


def first_of(reasons: int) -> Reason | None:
    """Return the reason of the highest rank."""
    return next((reason for reason in TERMS if reasons & reason), None)
