"""Daily runs with default settings, of a spider that knows nothing of hints."""

from functools import partial
from itertools import count

import pytest

from tests.harness.shop import SHOP, offer, offers, product_html
from tests.harness.site import Reply

pytestmark = pytest.mark.crawl

SPIDER = """
class Shop(Base):
    def parse(self, response):
        yield from response.follow_all(css="li a", callback=self.parse_product)
        yield from response.follow_all(css="a.next")

    def parse_product(self, response):
        yield product(response)
"""
ITEMS_ON_LISTS = """
class Shop(Base):
    def parse(self, response):
        for card in response.css("li"):
            yield offer(card.css("a::text").get(), card.css("b::text").get())
        yield from response.follow_all(css="a.next")
"""
PER_PAGE = 10


class Shop:
    """Its lists have the newest products first."""

    def __init__(self, project, size, card="<b>{price}</b>", spider=SPIDER):
        self.project, self.card, self.spider = project, card, spider
        self.prices, self.lagging, self._views, self._numbers = {}, {}, count(), count()
        self.unlisted, self.listed_prices = set(), {}
        project.settings.clear()
        project.site.route("/", self._list)
        self.add(size)
        project.crawl(spider)

    def add(self, number):
        added = {f"/p{next(self._numbers):03}": 10 for _ in range(number)}
        self.prices = dict(reversed(added.items())) | self.prices
        for path in added:
            self.project.site.route(path, self._product)
        return added

    def day(self, repriced=(), settings=None):
        for path in repriced:
            self.prices[path] += 1
        self.project.days_ahead += 1
        return self.project.crawl(self.spider, settings)

    def teach(self):
        for day in range(3):
            self.day([f"/p{number:03}" for number in range(day, 40, 8)])

    def _product(self, hit):
        if hit.path not in self.prices:
            return Reply(status=404)
        return Reply(product_html(hit.path, self.lagging.pop(hit.path, self.prices[hit.path])))

    def _list(self, hit):
        page = int(hit.path.partition("=")[2] or 0)
        listed = [
            x for x in (self.prices | self.listed_prices).items() if x[0] not in self.unlisted
        ]
        card = partial(self.card.format, view=next(self._views))
        cards = "".join(
            f'<li><a href="{path}">{path}</a>{card(price=x, views=next(self._views))}'
            for path, x in listed[page * PER_PAGE :][:PER_PAGE]
        )
        more = len(listed) > (page + 1) * PER_PAGE
        return Reply(
            f"<ul>{cards}</ul>" + more * f'<a class="next" href="/?page={page + 1}">Next</a>'
        )


def products(run):
    return [path for path in run.paths if path.startswith("/p")]


def lists(run):
    return sorted(set(run.paths) - set(products(run)))


@pytest.mark.core
def test_a_price_is_followed_across_list_pages_and_a_counter_is_not(project, state):
    shop = Shop(project, 60, "<b>{price} EUR, seen {views} times</b>")
    shop.teach()
    added = shop.add(3)
    repriced = ["/p001", "/p030", "/p050"]  # the last two shift to their next pages
    run = shop.day(repriced)
    assert run.items == offers({path: shop.prices[path] for path in [*added, *repriced]})
    assert len(products(run)) < 20


@pytest.mark.parametrize("is_same_in_a_view", [True, False])
def test_cards_with_a_token_spare_fetches_from_the_second_run(project, is_same_in_a_view):
    token = "{view}" if is_same_in_a_view else "{views}"
    shop = Shop(
        project,
        100,
        f'<p class="price"><b>£{{price}}.00</b><input type="hidden" value="{"f3" * 8}{token}"></p>',
    )
    for day, most in enumerate([33, 16, 14]):
        repriced = list(shop.prices)[day::13]
        run = shop.day(repriced)
        assert run.items == offers({path: shop.prices[path] for path in repriced})
        assert len(products(run)) <= most  # 8 have changed, and a few are sampled


def test_a_card_that_disagrees_with_its_item_calls_the_page_whatever_came_before(project):
    shop, keep = Shop(project, 60), {"FEDFRESH_UNLINKED": "keep"}
    shop.unlisted.add("/p007")
    shop.prices["/p007"] = 50
    assert shop.day(settings=keep).items == [offer("/p007", 50)]

    shop.unlisted.clear()
    shop.prices["/p007"] = 10
    assert shop.day(settings=keep).items == [offer("/p007", 10)]


def test_a_card_that_is_always_wrong_costs_two_fetches(project):
    shop = Shop(project, 60)
    shop.listed_prices["/p007"] = 99
    settings = {"FEDFRESH_BETA": 1000}  # so that only hints call pages
    assert [products(shop.day(settings=settings)) for _ in range(3)] == [["/p007"], ["/p007"], []]


def test_cards_without_a_price_earn_no_trust(project):
    shop = Shop(project, 60, "<b>Seen {views} times</b>")
    shop.teach()
    assert sum(len(products(shop.day(list(shop.prices)[n::9]))) for n in range(2)) > 40


def test_cards_are_left_alone_when_auto_hints_are_turned_off(project):
    shop = Shop(project, 60)
    shop.teach()
    shop.prices["/p001"] += 1
    off = {"FEDFRESH_AUTO_HINTS": False}
    assert sum(len(products(shop.day(list(shop.prices)[n::9], off))) for n in range(2)) > 40


def test_a_page_that_lags_behind_its_card_is_fetched_once_more(project):
    shop = Shop(project, 60)
    shop.teach()
    shop.lagging["/p045"] = 10
    assert shop.day(["/p045"]).items == []
    assert shop.day().items == [offer("/p045", 11)]


@pytest.mark.parametrize("spider", [SPIDER, ITEMS_ON_LISTS], ids=["links", "items"])
def test_additions_that_fill_several_list_pages_arrive_in_one_run(project, spider):
    shop = Shop(project, 60, spider=spider)
    added = shop.add(25)
    assert [item for item in shop.day().items if item["name"] in added] == offers(added)


def test_a_list_page_that_is_all_new_calls_the_next_within_its_minimum_interval(project):
    added = Shop(project, 60).add(25)
    assert project.crawl(SPIDER).items == offers(added)


def test_a_list_that_only_grows_at_the_top_is_still_read_to_its_end(project):
    shop = Shop(project, 60)
    for _ in range(7):
        added = shop.add(2)
        run = shop.day()
        assert run.items == offers(added)
        assert len([x for x in lists(run) if "?page=" in x]) == (len(shop.prices) - 1) // PER_PAGE
    assert project.status()["unlinked"] == 0

    added = shop.add(25)
    assert shop.day().items == offers(added)
    del shop.prices[newest := next(iter(shop.prices))]
    assert shop.day().signals("page_gone") == [newest]


@pytest.mark.parametrize("together", [True, False])
def test_a_changed_page_calls_its_subpages_as_far_as_that_proves_right(project, site, together):
    paths = [f"/p{number}" for number in range(8)]
    project.settings = {"FEDFRESH_RULES": [{"match": r"/p\d$", "max_interval": 0}]}
    site.links("/", paths)

    def crawl(price):
        for path in paths:
            site.page(path, product_html(path, price, f'<a href="{path}/stock">Stock</a>'))
            site.product(f"{path}/stock", price if together else 1)
        # Subpages are otherwise never worth a fetch.
        settings = {"FEDFRESH_BETA": 1000, "FEDFRESH_MIN_INTERVAL": 0}
        return [x for x in project.crawl(SHOP, settings).paths if x.endswith("stock")]

    _, _, last = map(crawl, (1, 2, 3))
    assert len(last) == 8 * together
