"""The products of the shop, and what its staff and customers do each day."""

from dataclasses import dataclass, field
from random import Random

from benchmarks.real_sites.articles import SECTIONS
from benchmarks.real_sites.prose import Prose

SIZES = ("small", "large")
#: One product in this many comes in sizes.
VARIANTS_EVERY = 12
#: By the day's last digit.
SALE_DAYS = (7, 8)
SALE_FACTOR = 0.8


@dataclass
class Product:
    sku: str
    title: str
    description: str
    #: None for a variant, and for a product that is delisted but still answers.
    category: str | None
    #: Before any sale. It is None for a product with variants, which have their own.
    pence: int | None
    stock: int
    parent: str | None = None
    is_public: bool = True
    reviews: list[tuple[int, str]] = field(default_factory=list)


class Catalogue:
    """Day 0 is the same for every seed, so that it can be cached. The seed draws the edits."""

    def __init__(self, count: int, seed: int) -> None:
        self._random = Random("day 0")
        self._prose = Prose(self._random)
        self._titles: set[str] = set()
        self.products: list[Product] = []
        self._has_sale = False
        for _ in range(count):
            self._create()
        self._random.seed(seed)

    def price(self, product: Product) -> str | None:
        if product.pence is None:
            return None
        return f"{product.pence * (SALE_FACTOR if self._has_sale else 1) / 100:.2f}"

    def advance(self, day: int) -> list[str]:
        """Make the day's edits, and describe them."""
        in_turn = (self._move, self._delist, self._rename)[day % 3]
        actions = [
            *[self._reprice] * 5,
            *[self._count_stock] * 6,
            *(self._sell_out, self._describe, self._review, self._unpublish, in_turn),
        ]
        listed = [p for p in self.products if p.is_public and p.category and p.pence]
        edits = list(zip(actions, self._random.sample(listed, len(actions)), strict=True))
        edits.append((self._reprice, self._random.choice([p for p in self.products if p.parent])))
        for action, product in edits:
            action(product)
        notes = [f"{action.__name__[1:]} | {p.sku} | {p.title}" for action, p in edits]
        notes += [f"create | {p.sku} | {p.title}" for p in (self._create(), self._create())]
        if self._has_sale != (day % 10 in SALE_DAYS):
            self._has_sale = not self._has_sale
            notes.append("sale starts" if self._has_sale else "sale ends")
        return notes

    def _create(self) -> Product:
        title = self._new_title()
        sku, category = f"P{len(self._titles):04}", self._random.choice(SECTIONS)
        product = Product(sku, title, self._prose.paragraph(), category, *self._new_offer())
        self.products.append(product)
        if len(self._titles) % VARIANTS_EVERY == 0:
            product.pence = None
            self.products += [
                Product(f"{sku}-{size}", f"{title}, {size}", "", None, *self._new_offer(), sku)
                for size in SIZES
            ]
        return product

    def _new_offer(self) -> tuple[int, int]:
        return self._random.randrange(500, 9000, 25), self._random.randint(3, 60)

    def _new_title(self) -> str:
        title = self._prose.title(self._titles)
        self._titles.add(title)
        return title

    def _reprice(self, product: Product) -> None:
        product.pence = round(product.pence * self._random.choice([0.85, 0.93, 1.06, 1.12]))

    def _count_stock(self, product: Product) -> None:
        sold = self._random.randint(1, 4)
        product.stock += -sold if product.stock > sold else 30

    def _sell_out(self, product: Product) -> None:
        product.stock = 0

    def _describe(self, product: Product) -> None:
        product.description = self._prose.paragraph()

    def _review(self, product: Product) -> None:
        product.reviews.append((self._random.randint(1, 5), self._prose.sentence()))

    def _unpublish(self, product: Product) -> None:
        product.is_public = False

    def _delist(self, product: Product) -> None:
        product.category = None

    def _rename(self, product: Product) -> None:
        product.title = self._new_title()

    def _move(self, product: Product) -> None:
        product.category = self._random.choice([s for s in SECTIONS if s != product.category])
