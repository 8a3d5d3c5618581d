"""The sites that are crawled: what they hold, how that changes, and their spiders."""

import json
import math
from dataclasses import dataclass
from itertools import count
from random import Random

from tests.harness.site import Hit, Reply, Site

Item = dict[str, str]

HTML_SPIDER = """
class Shop(Base):
    start_urls = [SITE + "/list/1"]

    def parse(self, response):
        yield from response.follow_all(css="li h2 a", callback=self.parse_item)
        yield from response.follow_all(css="a[rel=next]")

    def parse_item(self, response):
        fields = response.css("[itemprop]")
        yield {field.attrib["itemprop"]: field.css("::text").get() for field in fields}
"""
JSON_SPIDER = """
class Shop(Base):
    start_urls = [SITE + "/list/1"]

    def parse(self, response):
        listing = response.json()
        for result in listing["results"]:
            yield response.follow(f"/item/{result['id']}", self.parse_item)
        if listing["next"]:
            yield response.follow(listing["next"])

    def parse_item(self, response):
        yield response.json()
"""

ADJECTIVES = ("Oak", "Slate", "Linen", "Copper", "Woven", "Glazed", "Folding", "Walnut")
NOUNS = ("tray", "vase", "stool", "lamp", "basket", "mirror", "shelf", "kettle", "rug")
BADGE_CHANCE = 0.2


@dataclass(frozen=True)
class Case:
    """A site. *added*, *removed*, *repriced* and *redescribed* count items a day."""

    size: int = 400
    per_page: int = 20
    added: int = 3
    removed: int = 3
    repriced: int = 8
    redescribed: int = 0
    has_prices: bool = True
    lists_prices: bool = True
    noisy: bool = False
    api: bool = False

    @property
    def spider(self) -> str:
        return JSON_SPIDER if self.api else HTML_SPIDER


CASES = {
    "html": Case(),
    "json": Case(api=True),
    "noisy": Case(noisy=True),
    "useless": Case(lists_prices=False),
    "useless-noisy": Case(lists_prices=False, noisy=True),
    "description": Case(redescribed=8),
    "blog": Case(
        size=300, per_page=10, added=2, removed=0, repriced=0, has_prices=False, lists_prices=False
    ),
}


class Shop:
    """Serves a case on a site. A seed gives the same days, whatever is fetched."""

    def __init__(self, case: Case, seed: int, site: Site) -> None:
        self.items: dict[str, Item] = {}  # by id, oldest first
        self._case = case
        self._site = site
        self._random = Random(seed)
        self._noise = Random(f"noise {seed}")
        self._ids = count(1000)
        self._add(case.size)

    def next_day(self) -> None:
        for item in self._choose(self._case.removed):
            del self.items[item["id"]]
        for item in self._choose(self._case.repriced):
            item["price"] = self._price(unlike=item["price"])
        for item in self._choose(self._case.redescribed):
            item["description"] = self._description()
        self._add(self._case.added)

    @property
    def list_pages(self) -> int:
        return math.ceil(len(self.items) / self._case.per_page)

    def content(self, path: str) -> Item | list[str] | None:
        """Return what the spider takes from a page now: an item, a list's links or nothing."""
        _, kind, name = path.split("/")
        if kind == "item":
            return self.items[name].copy() if name in self.items else None
        links = [f"/item/{item['id']}" for item in self._listed(int(name)).values()]
        return [*links, *filter(None, [self._next(int(name))])] or None

    def _choose(self, number: int) -> list[Item]:
        return self._random.sample(list(self.items.values()), number)

    def _add(self, number: int) -> None:
        for _ in range(number):
            key = str(next(self._ids))
            name = f"{self._random.choice(ADJECTIVES)} {self._random.choice(NOUNS)} {key}"
            self.items[key] = {"id": key, "name": name, "description": self._description()}
            if self._case.has_prices:
                self.items[key]["price"] = self._price()
            self._site.route(f"/item/{key}", self._item_page)
        for page in range(1, self.list_pages + 1):
            self._site.route(f"/list/{page}", self._list_page)

    def _price(self, unlike: str = "") -> str:
        price = f"${self._random.randrange(500, 20_000) / 100:.2f}"
        return self._price(unlike) if price == unlike else price

    def _description(self) -> str:
        return " ".join(self._random.choices(ADJECTIVES + NOUNS, k=20)).capitalize() + "."

    def _listed(self, page: int) -> dict[int, Item]:
        """Return the items on a list page, by their position in the whole list."""
        start = (page - 1) * self._case.per_page
        newest_first = list(reversed(self.items.values()))
        return dict(enumerate(newest_first[start : start + self._case.per_page], start + 1))

    def _next(self, page: int) -> str | None:
        return f"/list/{page + 1}" if page < self.list_pages else None

    def _item_page(self, hit: Hit) -> Reply:
        item = self.content(hit.path)
        if item is None:
            return Reply("Not found", status=404)
        if self._case.api:
            return _json(item)
        fields = "".join(f'<p itemprop="{name}">{text}</p>' for name, text in item.items())
        return _html(item["name"], fields)

    def _list_page(self, hit: Hit) -> Reply:
        page = int(hit.path.rpartition("/")[2])
        listed, following = self._listed(page), self._next(page)
        if self._case.api:
            results = [
                {"id": int(item["id"]), "name": item["name"], "price": item["price"]}
                for item in listed.values()
            ]
            return _json({"count": len(self.items), "next": following, "results": results})
        cards = "".join(self._card(item, position) for position, item in listed.items())
        link = f'<a rel="next" href="{following}">Next</a>' if following else ""
        return _html(f"Page {page}", f'<ul class="list">{cards}</ul>{link}')

    def _card(self, item: Item, position: int) -> str:
        title = f'<h2><a href="/item/{item["id"]}">{item["name"]}</a></h2>'
        offer = [item["price"]] if self._case.lists_prices else []
        token = before = after = ""
        if self._case.noisy:
            noise = self._noise
            offer.append(f"{noise.randrange(2, 100)} people are viewing this")
            token = f' data-token="{noise.getrandbits(64):016x}"'
            before = f'<span class="position">{position}</span>'
            if noise.random() < BADGE_CHANCE:
                before += '<span class="badge">Popular</span>'
            after = f"<time>Last sold {noise.randrange(2, 60)} minutes ago</time>"
        line = f'<p class="offer">{" · ".join(offer)}</p>' if offer else ""
        return f'<li class="card"{token}>{before}{title}{line}{after}</li>'


def _html(title: str, body: str) -> Reply:
    head = f"<head><title>{title}</title></head>"
    return Reply(f"<html>{head}<body><main><h1>{title}</h1>{body}</main></body></html>")


def _json(value: object) -> Reply:
    return Reply(json.dumps(value), content_type="application/json")
