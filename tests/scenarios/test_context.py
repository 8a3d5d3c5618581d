"""A stored request gives the items that it would give if its parents had just led to it."""

from itertools import count

import pytest

from tests.harness.project import only_due
from tests.harness.shop import SHOP, catalogue, links_html, offer, offers, product_html
from tests.harness.site import Reply
from tests.harness.workers import crawl_together, items_of, share_out, shared, worker_of

pytestmark = pytest.mark.crawl

TWO_AT_A_TIME = {"CONCURRENT_REQUESTS": 2, "CONCURRENT_REQUESTS_PER_DOMAIN": 2}

#: Sends the latest heading on the way to a page as its Authorization header.
BEARER = """
class Shop(Base):
    def parse(self, response):
        if response.css(".price"):
            yield product(response)
        token = response.css("h2::text").get() or response.request.headers.get("Authorization")
        yield from response.follow_all(css="a", headers={"Authorization": token} if token else {})
"""

#: A link's label is passed to its page, and becomes the price.
LABELLED = """
class Shop(Base):
    def parse(self, response):
        yield from response.follow_all(css="li a")
        for link in response.css("a[title]"):
            yield response.follow(link, self.detail, cb_kwargs={"label": link.attrib["title"]})

    def detail(self, response, label):
        yield product(response) | {"price": label}
"""


def headed(heading, targets):
    return f"<h2>{heading}</h2>{links_html(targets)}"


def labelled(labels, targets=()):
    links = "".join(f'<a href="{path}" title="{label}">See</a>' for path, label in labels.items())
    return links + links_html(targets)


def serve_guarded(site, path, body, token, status=401):
    def guard(hit):
        if hit.headers["Authorization"] == token:
            return Reply(body, etag=True)
        return Reply("The token has expired", status=status)

    site.route(path, guard)


def serve_currencies(site, prices, **reply):
    """Serve home, ``/eur``, a list and products, which are in dollars without the cookie."""

    def choose_euros(hit):
        cookie = {} if hit.conditional else {"Set-Cookie": "currency=EUR"}
        return Reply(links_html(["/list"]), headers=cookie, etag=True, delay_s=0.1)

    def priced(hit):
        currency = "EUR" if hit.headers["Cookie"] == "currency=EUR" else "USD"
        return Reply(product_html(hit.path, f"{prices[hit.path]} {currency}"), etag=True, **reply)

    site.links("/", ["/eur"], etag=True)
    site.route("/eur", choose_euros)
    site.links("/list", prices, etag=True)
    for path in prices:
        site.route(path, priced)


def in_euros(prices):
    return offers({path: f"{price} EUR" for path, price in prices.items()})


@pytest.mark.core
def test_a_page_that_sets_a_cookie_runs_first_whether_or_not_it_is_due(site, project, state):
    serve_currencies(site, {"/p1": 1, "/p2": 1})
    assert project.crawl(SHOP).items == in_euros({"/p1": 1, "/p2": 1})
    assert project.crawl(SHOP).items == []

    project.settings |= {"FEDFRESH_MIN_INTERVAL": None, "FEDFRESH_MAX_INTERVAL": None}
    serve_currencies(site, {"/p1": 2, "/p2": 1})
    run = project.crawl(SHOP, only_due(r"/p\d"))
    assert run.items == in_euros({"/p1": 2})
    assert not run.visit("/eur").conditional


def test_a_resumed_first_crawl_has_its_context(site, project):
    project.settings = dict(TWO_AT_A_TIME)
    prices = catalogue(20)
    serve_currencies(site, prices, delay_s=0.02)
    first = project.crawl(SHOP, {"CLOSESPIDER_ITEMCOUNT": 3})
    assert len(first.items) < len(prices)
    assert items_of([first, project.crawl(SHOP)]) == in_euros(prices)


def test_a_full_run_gives_the_items_of_a_stock_run(site, project):
    project.settings.clear()
    serve_currencies(site, {"/p1": 1, "/p2": 1})
    project.crawl(SHOP)
    prices = {"/p1": 1, "/p2": 2, "/p3": 1}
    serve_currencies(site, prices)
    assert project.stock(SHOP).items == in_euros(prices)
    assert project.crawl(SHOP, {"FEDFRESH_FULL": True}).items == in_euros(prices)


def test_each_worker_runs_the_context_pages(site, project, redis_server, hits):
    project.settings |= shared(redis_server)
    share_out(site)
    for price in (1, 2):
        hits.clear()
        prices = catalogue(40, price)
        serve_currencies(site, prices, delay_s=0.1)
        assert items_of(crawl_together(project, SHOP, TWO_AT_A_TIME, workers=2)) == in_euros(prices)
        assert {worker_of(hit) for hit in hits if hit.path in prices} == {0, 1}


@pytest.mark.parametrize(
    "refusal",
    [Reply("Log in first", status=403), Reply(status=302, headers={"Location": "/form"})],
    ids=["403", "redirect"],
)
def test_a_continuous_crawl_runs_its_context_again_when_the_session_ends(site, project, refusal):
    prices, sessions, numbers = {"/p1": 1, "/p2": 1}, set(), count()

    def enter(hit):
        sessions.add(session := f"session={next(numbers)}")
        return Reply(links_html(prices), headers={"Set-Cookie": session})

    def members_only(hit):
        body = product_html(hit.path, prices[hit.path])
        return Reply(body, etag=True) if hit.headers["Cookie"] in sessions else refusal

    site.links("/", ["/enter"], etag=True)
    site.route("/enter", enter)
    site.page("/form", "<h1>Please log in</h1>")
    for path in prices:
        site.route(path, members_only)
    project.settings = {
        "FEDFRESH_MODE": "continuous",
        "FEDFRESH_RULES": [{"match": r"/p\d", "max_interval": 0.2}],
    }
    run = project.start(SHOP)
    run.wait_until(lambda: len(run.visits("/p1")) >= 2)
    sessions.clear()
    prices["/p1"] = 2
    run.wait_until(lambda: offer("/p1", 2) in run.items).stop()
    assert run.items == [offer("/p1", 1), offer("/p1", 2), offer("/p2", 1)]
    assert run.signals("page_gone") == []


def test_a_start_page_that_sets_an_attribute_is_fetched_in_full(site, project):
    spider = """
    class Shop(Base):
        brand = None

        def parse(self, response):
            self.brand = response.css("h2::text").get()
            yield from response.follow_all(css="a", callback=self.detail)

        def detail(self, response):
            yield product(response) | {"brand": self.brand}
    """
    site.shop({"/a": 1, "/b": 1}, etag=True)
    site.page("/", headed("Acme", ["/a", "/b"]), etag=True, delay_s=0.1)
    project.crawl(spider)
    site.product("/a", 2, etag=True)
    assert project.crawl(spider).items == [offer("/a", 2) | {"brand": "Acme"}]


UNSEEN = "vars(self.crawler)"


@pytest.mark.parametrize(
    ("first", "second", "meta", "rules"),
    [
        ("self.of_spider", "self.of_class", {}, []),
        ("BRANDS", "self.large", {}, []),
        (UNSEEN, UNSEEN, {"fedfresh_always": True}, [{"match": "/second", "always": True}]),
    ],
    ids=["attributes changed in place", "a global and a large dict", "marked by hand"],
)
def test_pages_that_leave_data_for_others_run_first(site, project, first, second, meta, rules):
    spider = f"""
    BRANDS = dict()

    class Shop(Base):
        of_class = dict()

        def __init__(self):
            super().__init__()
            self.of_spider = dict()
            self.large = dict.fromkeys(["/p2", *range(50)])

        def parse(self, response):
            yield response.follow("/first", self.first, meta={meta})
            yield response.follow("/second", self.second)

        def first(self, response):
            {first}["/p1"] = response.css("h2::text").get()
            yield from response.follow_all(css="a", callback=self.detail)

        def second(self, response):
            {second}["/p2"] = response.css("h2::text").get()
            yield from response.follow_all(css="a", callback=self.detail)

        def detail(self, response):
            item = product(response)
            yield item | dict(brand=({first} | {second}).get(item["name"]))
    """
    project.settings = only_due(r"/p\d")
    project.settings["FEDFRESH_RULES"] += rules
    site.page("/first", headed("Acme", ["/p1"]), etag=True, delay_s=0.1)
    site.page("/second", headed("Bolt", ["/p2"]), etag=True, delay_s=0.1)
    for price in (1, 2):
        site.shop({"/p1": price, "/p2": price}, etag=True)
        assert project.crawl(spider).items == [
            offer("/p1", price) | {"brand": "Acme"},
            offer("/p2", price) | {"brand": "Bolt"},
        ]


def test_a_tracking_cookie_and_a_counter_make_no_list_a_context_page(site, project):
    spider = """
    class Shop(Base):
        pages = 0

        def parse(self, response):
            self.pages += 1
            yield from response.follow_all(css="a")
            if response.css(".price"):
                yield product(response)
    """
    lists = {f"/list{n}": [f"/p{n}a", f"/p{n}b"] for n in range(4)}
    products = [path for paths in lists.values() for path in paths]
    bodies = {path: links_html(targets) for path, targets in (lists | {"/": lists}).items()}
    bodies |= {path: product_html(path, 1) for path in products}
    views = count()

    def tracked(hit):
        return Reply(bodies[hit.path], headers={"Set-Cookie": f"view={next(views)}"}, etag=True)

    for path in bodies:
        site.route(path, tracked)
    project.settings = only_due(r"/p\d")
    project.crawl(spider)
    assert sorted(project.crawl(spider).paths) == ["/", *products]


@pytest.mark.core
def test_the_token_of_each_login_reaches_the_pages_under_it(site, project, state):
    for day, (price, expected) in enumerate(
        [(1, {"/a": 1, "/b": 1}), (2, {"/a": 2}), (3, {"/a": 3})]
    ):
        token = f"token-{day}"
        site.page("/", headed(token, ["/list"]), etag=True)
        serve_guarded(site, "/list", links_html(["/a", "/b"]), token)
        serve_guarded(site, "/a", product_html("/a", price), token)
        serve_guarded(site, "/b", product_html("/b", 1), token)
        assert project.crawl(BEARER).items == offers(expected)


def test_a_new_token_alone_makes_no_page_due_but_is_sent_when_it_is(site, project):
    def crawl(token, price):
        site.page("/", headed(token, ["/a"]), etag=True)
        serve_guarded(site, "/a", product_html("/a", price), token)
        return project.crawl(BEARER)

    project.settings.clear()
    crawl("first", 1)
    assert crawl("second", 1).paths == ["/"]
    project.days_ahead = 100
    run = crawl("third", 2)
    assert run.visit("/a").status == 200
    assert run.items == [offer("/a", 2)]


def test_a_refused_request_is_renewed_by_its_ancestors_in_the_same_run(site, project):
    statuses = (400, 401, 403)
    project.settings = only_due(r"/p\d")
    site.links("/", [f"/shelf{status}" for status in statuses], etag=True)
    for price in (1, 2):
        for status in statuses:
            token, shelf, path = f"token-{status}-{price}", f"/shelf{status}", f"/p{status}"
            # The ETag does not cover the token, so only a full fetch shows the new one.
            site.page(shelf, headed(token, [path]), etag="constant")
            serve_guarded(site, path, product_html(path, price), token, status)
        assert project.crawl(BEARER).items == [offer(f"/p{status}", price) for status in statuses]


def test_a_product_that_moves_to_another_list_page_takes_its_arguments_from_there(site, project):
    site.shop({"/a": "ask", "/b": "ask", "/c": "ask"}, etag=True)
    site.page("/", labelled({"/a": 1, "/b": 2}, ["/page2"]), etag=True)
    site.page("/page2", labelled({"/c": 3}), etag=True)
    project.crawl(LABELLED)
    site.page("/", labelled({"/b": 2, "/c": 3}, ["/page2"]), etag=True)
    site.page("/page2", labelled({"/a": 9}), etag=True)
    assert project.crawl(LABELLED).items == [offer("/a", 9)]


def test_two_parents_that_keep_disagreeing_do_not_flip_a_page(site, project):
    site.product("/a", "ask", etag=True)
    site.links("/", ["/x", "/y"])
    items = []
    for slow in ("/y", "/x", "/y"):
        for parent in ("/x", "/y"):
            site.page(parent, labelled({"/a": parent}), delay_s=0.2 * (parent == slow))
        items.append(project.crawl(LABELLED).items)
    assert items[0] in ([offer("/a", "/x")], [offer("/a", "/y")])
    assert items[1:] == [[], []]


def test_one_start_url_with_three_languages_is_three_pages(site, project):
    spider = """
    class Shop(Base):
        async def start(self):
            for language in ("de", "en", "fr"):
                yield Request(SITE, headers={"Accept-Language": language}, dont_filter=True)

        def parse(self, response):
            yield product(response)
    """
    prices = {"de": 1, "en": 1, "fr": 1}

    def translated(hit):
        language = hit.headers["Accept-Language"]
        return Reply(product_html(language, prices[language]), etag=True)

    site.route("/", translated)
    assert project.crawl(spider).items == offers(prices)
    prices["fr"] = 2
    assert project.crawl(spider).items == [offer("fr", 2)]


@pytest.mark.parametrize(
    ("kind", "price"),
    [
        ("async def", "(await self.crawler.engine.download_async(Request(url))).text"),
        ("def", "urlopen(url).read().decode()"),
    ],
    ids=["awaited", "blocking"],
)
def test_a_callback_that_downloads_on_its_own_is_not_hidden_by_a_304(site, project, kind, price):
    spider = f"""
    from urllib.request import urlopen

    class Shop(Base):
        def parse(self, response):
            yield from response.follow_all(css="a", callback=self.detail)

        {kind} detail(self, response):
            url = response.url + "/price"
            yield product(response) | dict(price={price})
    """
    site.shop({"/a": "ask"}, etag=True)
    for value in ("1", "2"):
        site.page("/a/price", value, etag=True)
        assert project.crawl(spider).items == [offer("/a", value)]


def test_a_page_whose_conditional_request_is_refused_is_fetched_in_full(site, project):
    def serve(price):
        full = Reply(product_html("/a", price), etag=True)
        site.route("/a", lambda hit: Reply("Bad request", status=400) if hit.conditional else full)

    site.links("/", ["/a"], etag=True)
    for price in (1, 2, 3):
        serve(price)
        run = project.crawl(SHOP)
        assert run.items == [offer("/a", price)]
    assert not run.visit("/a").conditional


def test_the_rest_of_a_truncated_body_comes_in_the_next_run(site, project):
    spider = """
    class Shop(Base):
        def parse(self, response):
            yield from map(product, response.css("div"))
    """
    first, second = (f'<div><h1>{name}</h1><p class="price">1</p></div>' for name in "ab")
    project.settings["DOWNLOAD_FAIL_ON_DATALOSS"] = False
    site.page("/", first + second, etag=True, sent_bytes=len(first))
    assert project.crawl(spider).items == [offer("a", 1)]
    site.page("/", first + second, etag=True)
    assert project.crawl(spider).items == [offer("b", 1)]


def test_validators_can_be_turned_off_by_a_rule_or_for_all_pages(site, project):
    def conditional(run):
        return [hit.path for hit in run.hits if hit.conditional]

    project.settings["FEDFRESH_RULES"] = [{"match": "/a$", "validators": False}]
    site.shop({"/a": 1, "/b": 1}, etag=True)
    project.crawl(SHOP)
    assert conditional(project.crawl(SHOP)) == ["/b"]
    run = project.crawl(SHOP, {"FEDFRESH_VALIDATORS": False})
    assert (sorted(run.paths), conditional(run), run.items) == (["/", "/a", "/b"], [], [])
