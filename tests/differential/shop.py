"""What a shop sells on one day, and the edits that lead to the next day."""

from dataclasses import dataclass, field

REMOVALS = ("404", "410", "notice", "301 home", "302 home")
# More would often make a hold, which an ordinary day should seldom do.
MOST_REMOVED = 9


@dataclass
class Product:
    sku: int
    price: int
    category: str
    related: list[int] = field(default_factory=list)
    listed: bool = True
    sold_out: bool = False
    removal: str | None = None
    address: int = 0  # how often its URL has changed
    listed_address: int = 0  # the one that its list links to

    def path(self, address):
        return f"/product/{self.sku}" + (f"/v{address}" if address else "")


@dataclass
class Shop:
    titles: dict[str, str]  # of the categories
    products: dict[int, Product] = field(default_factory=dict)
    brand: str = "Brand"
    news: int = 0

    @classmethod
    def draw(cls, rng, least):
        shop = cls({category: category.upper() for category in "abcd"[: rng.randint(1, 4)]})
        for _ in range(max(round(rng.triangular(4, 30, 4)), least)):
            add(shop, None, rng)
        for product in shop.products.values():
            relate(shop, product, rng)
        return shop


def reprice(shop, product, rng):
    # Prices are few, so that earlier ones come back.
    product.price = rng.choice([price for price in range(10, 70, 10) if price != product.price])
    return f"reprice {product.sku} to {product.price}"


def add(shop, _, rng):
    sku = len(shop.products) + 1
    product = Product(sku, rng.randrange(10, 70, 10), rng.choice(list(shop.titles)))
    shop.products[sku] = product
    return f"add {sku} to {product.category}"


def relate(shop, product, rng):
    product.related = rng.sample(list(shop.products), min(rng.randint(0, 2), len(shop.products)))
    return f"relate {product.sku} to {product.related}"


def remove(shop, product, rng):
    room = MOST_REMOVED - sum(other.removal is not None for other in shop.products.values())
    chosen = _with_others(shop, product, rng, others=rng.choice([0, 0, 4]))[:room]
    removal, listed = rng.choice(REMOVALS), rng.random() < 0.6
    for each in chosen:
        each.removal, each.listed = removal, each.listed and listed
    return f"remove {[each.sku for each in chosen]} by {removal}" + " and delist" * (not listed)


def sell_out(shop, product, rng):
    chosen = _with_others(shop, product, rng, others=rng.choice([0, len(shop.products) // 2]))
    for each in chosen:
        each.sold_out = True
    return f"sell out {[each.sku for each in chosen]}"


def delist(shop, product, rng):
    product.listed = False
    return f"delist {product.sku}"


def delist_and_reprice(shop, product, rng):
    return f"{delist(shop, product, rng)}, {reprice(shop, product, rng)}"


def move_to_list(shop, product, rng):
    product.category = rng.choice(list(shop.titles))
    return f"move {product.sku} to list {product.category}"


def move_to_url(shop, product, rng):
    product.address += 1
    product.listed_address = rng.choice([product.listed_address, product.address])
    path, listed = product.path(product.address), product.path(product.listed_address)
    return f"move {product.sku} to {path}, listed as {listed}"


def bring_back(shop, product, rng):
    away = [x for x in shop.products.values() if x.removal or x.sold_out or not x.listed]
    product = rng.choice(away or [product])
    product.removal, product.sold_out, product.listed = None, False, True
    product.listed_address = product.address
    return f"bring back {product.sku}"


def rebrand(shop, _, rng):
    shop.brand += "+"
    return f"rebrand as {shop.brand}"


def retitle(shop, product, rng):
    shop.titles[product.category] += "+"
    return f"retitle list {product.category}"


def announce(shop, _, rng):
    shop.news += 1
    return "change /about"


EDITS = {
    reprice: 6,
    add: 2,
    remove: 4,
    sell_out: 2,
    delist: 1,
    delist_and_reprice: 1,
    move_to_list: 2,
    move_to_url: 2,
    relate: 1,
    bring_back: 4,
    rebrand: 1,
    retitle: 1,
    announce: 1,
}
#: Each alters an item through a single page, so a page that fails cannot leave it half changed.
SIMPLE_EDITS = {reprice: 6, add: 2, remove: 2, sell_out: 1, move_to_list: 1}


def edit(shop, rng, edits, count):
    """Make *count* edits, drawn by their weights in *edits*, and describe them."""
    chosen = rng.choices(list(edits), list(edits.values()), k=count)
    return [change(shop, rng.choice(list(shop.products.values())), rng) for change in chosen]


def _with_others(shop, product, rng, *, others):
    rest = [other for other in shop.products.values() if other is not product]
    return [product, *rng.sample(rest, min(others, len(rest)))]
