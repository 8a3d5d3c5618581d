"""Takes the entries that new ones have pushed off a list page to be on the next.

To know for sure would take a reading of every page of the list, on each day that it grows.
"""

from collections import deque

import numpy as np

from scrapy_fedfresh.coordinator.links import Linker
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.frontier.pages import Flag
from scrapy_fedfresh.model.columns import Rows, source_id
from scrapy_fedfresh.storage.schema import PageRecord

# The next unread page of a list is looked for beyond so many pages that have been read.
MOST_STEPS = 100


def hand_on(transaction: Transaction, linker: Linker, rows: Rows, now: float) -> None:
    """Hang detached pages from a later page of their list, if that is quiet and unread."""
    pages = transaction.frontier.pages
    parents = pages["parent"][rows]
    for parent in np.unique(parents).tolist():
        if (row := pages.find(parent)) is None or (heir := _next(transaction, row, now)) is None:
            continue
        key, pushed = int(pages["key"][heir]), pages.take(rows[parents == parent])
        record = _record(transaction, key)
        record.set_linked_pages({*record.linked_pages(), *pushed["key"].tolist()})
        transaction.batch.records[key] = record.pack()
        pages.set_bits("flags", heir, Flag.REPARSE)  # a 304 would leave the guess standing
        for child, arguments in pushed[["key", "arguments"]].tolist():
            linker.adopt(child, key, arguments)


def _next(transaction: Transaction, row: int, now: float) -> int | None:
    frontier = transaction.frontier
    pages, lists = frontier.pages, frontier.model.lists
    channel = lists.channel(source_id(pages["key"][[row]]))
    seen, read = {row}, deque([row])
    while read and len(seen) < MOST_STEPS:
        key = int(pages["key"][read.popleft()])
        links = pages.rows(_record(transaction, key).linked_pages())
        links = links[lists.channel(source_id(pages["key"][links])) == channel]
        links = links[(pages["depth"][links] >= pages["depth"][row]) & ~np.isin(links, list(seen))]
        is_read = pages["fetched_at"][links] >= pages["fetched_at"][row]
        if not frontier.policy.continuous:
            is_read = pages["fetched_at"][links] >= frontier.ancestors.began_at
        if len(unread := links[~is_read]):
            return int(unread[0]) if frontier.states.are_quiet(unread, now).all() else None
        seen.update(links.tolist())
        read += links.tolist()
    return None


def _record(transaction: Transaction, key: int) -> PageRecord:
    packed = transaction.batch.records.get(key)
    if packed is None and (found := transaction.store.find([key])):
        packed = found[key][1].record
    return PageRecord.unpack(packed)
