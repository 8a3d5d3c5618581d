"""A spider whose items have keys, its sites, and ways to read the dataset."""

from scrapy_fedfresh.dataset.events import as_json
from scrapy_fedfresh.dataset.values import for_json, unpack
from scrapy_fedfresh.storage.items import ItemReader
from tests.harness.shop import offer

KEY = {"FEDFRESH_ITEM_KEY": ["name"]}

#: Yields an item for each row of a list and for each product page, and follows every link.
LISTS = """
class Shop(Base):
    def parse(self, response):
        yield from response.follow_all(css="a")
        for row in response.css("tr"):
            yield offer(*row.css("td::text").getall())
        if response.css(".price"):
            yield product(response)
"""


def serve_rows(site, path, rows, links=(), **reply):
    cells = "".join(f"<tr><td>{name}</td><td>{price}</td></tr>" for name, price in rows)
    anchors = "".join(f'<a href="{link}">more</a>' for link in links)
    site.page(path, f"<html><body><table>{cells}</table>{anchors}</body></html>", **reply)


def serve_list(site, prices, size=5, **reply):
    """Serve the entries in their order, on pages that each lead to the next."""
    rows = list(prices.items())
    pages = [rows[start : start + size] for start in range(0, len(rows), size)]
    for number in range(len(pages) + 3):
        path = f"/list/{number}" if number else "/"
        if number < len(pages):
            links = [f"/list/{number + 1}"] * (number + 1 < len(pages))
            serve_rows(site, path, pages[number], links, **reply)
        else:
            site.page(path, status=404)


def table(prices):
    return {name: offer(name, price) for name, price in prices.items()}


def stored_items(state):
    """Return the dataset by key. *state* is the fixture."""
    with state() as store:
        reader = ItemReader(store)
        entries = [entry for chunk in reader.items(reader.head().last) for entry in chunk]
        assert len(entries) == reader.head().items
        return {entry.key: for_json(unpack(entry.value)) for entry in entries}


def stored_events(state, after=0):
    with state() as store:
        reader = ItemReader(store)
        return [as_json(event) for event in reader.events(after, reader.head().last)]


def replayed(events):
    """Apply events in order, each of which must fit what came before."""
    items = {}
    for event in events:
        assert items.pop(event["key"], None) == event["before"], event
        assert (event["before"] is None, event["after"] is None) == (
            event["op"] == "add",
            event["op"] == "remove",
        )
        if event["after"] is not None:
            items[event["key"]] = event["after"]
    return items


def signalled(run):
    """Return the kind and the key of each item signal, sorted."""
    return sorted((op, key) for op, key, _, _ in run.events("item_signal"))
