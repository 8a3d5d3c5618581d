"""Serves one day of a scenario's shop on loopback, and notes each answer."""

import json
import re
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from email.utils import formatdate
from itertools import count
from time import time
from zlib import crc32

from aiohttp import web

from tests.differential.clock import DAY_S
from tests.differential.scenario import LOGINS

GREETINGS = {"en": "Hello", "de": "Hallo", "fr": "Bonjour"}
_NEEDS_LOGIN = ("shop", "department", "list", "product", "price", "reviews")


@dataclass
class Answer:
    """A page before it is rendered. Each link is a dict with ``rel``, ``href`` and other texts."""

    fields: dict = field(default_factory=dict)
    links: list[dict] = field(default_factory=list)
    status: int = 200
    headers: dict = field(default_factory=dict)
    cookies: dict = field(default_factory=dict)
    kind: str = "page"  # or what else the answer says: "moved", "empty", or a kind of removal


@dataclass(frozen=True)
class Hit:
    method: str
    path: str
    status: int
    kind: str
    links: tuple[str, ...]
    language: str = ""


def page_of(path):
    """Name the page at *path*. A product's page is the same at each of its URLs."""
    return re.sub(r"/v\d+$", "", path)


def product_page_of(path):
    """Name the page of the product that *path* is about, or return None for any other path."""
    match = re.match(r"/(?:product|price|reviews)/(\d+)", path)
    return match and f"/product/{match[1]}"


def address_in(path):
    return int(path.partition("/v")[2] or 0)


class Site:
    def __init__(self, scenario):
        self.url = None
        self._scenario, self._patterns = scenario, scenario.patterns
        self._day = self._fault = self._hits = self._earlier = None
        self._serial = count()
        self._first_day_at = time() - 3600
        self._versions = {}

    @asynccontextmanager
    async def serving(self):
        runner = web.ServerRunner(web.Server(self._handle, access_log=None))
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
            yield self
        finally:
            await runner.cleanup()

    def show(self, day, fault, earlier=None):
        """Serve *day* from here on, and return the list that its hits go to.

        Each page that *earlier* names shows that state of its product, in place of the day's.
        Each language that it names shows that news on ``/about``.
        """
        self._day, self._fault, self._hits, self._earlier = day, fault, [], earlier or {}
        return self._hits

    async def _handle(self, request):
        form = await request.post()
        failure = self._failure(request)
        answer = failure or self._damaged(request, self._answer(request, form))
        is_json = "json" in self._patterns and not failure
        response = web.Response(
            text=_as_json(answer) if is_json else _as_html(answer),
            content_type="application/json" if is_json else "text/html",
            status=answer.status,
            headers=answer.headers,
        )
        if request.method == "GET" and answer.status == 200 and not failure:
            response = self._validated(request, response)
        for name, value in answer.cookies.items() if response.status != 304 else ():
            response.set_cookie(name, value)
        if "tracking" in self._patterns:
            response.set_cookie("visit", str(next(self._serial)))
        links = tuple(link["href"] for link in answer.links)
        language = answer.fields.get("language", "")
        self._hits.append(
            Hit(request.method, request.path_qs, response.status, answer.kind, links, language)
        )
        return response

    def _validated(self, request, response):
        digest = crc32(response.body)
        if "etag" in self._patterns:
            name, condition, value = "ETag", "If-None-Match", f'"{digest}"'
        elif "last_modified" in self._patterns:
            variant = request.path_qs, _currency(request), request.headers.get("Accept-Language")
            if self._versions.get(variant, (None,))[0] != digest:
                self._versions[variant] = digest, self._first_day_at + self._day.number * DAY_S
            name, condition = "Last-Modified", "If-Modified-Since"
            value = formatdate(self._versions[variant][1], usegmt=True)
        else:
            return response
        if request.headers.get(condition) == value:
            response = web.Response(status=304)
        response.headers[name] = value
        return response

    def _failure(self, request):
        if self._fault == "all_404":
            return Answer({"message": "Not found"}, status=404, kind="fault")
        if self._fault == "all_403":
            return Answer({"message": "Forbidden"}, status=403, kind="fault")
        if self._fault == "captcha":
            return Answer({"message": f"Access denied ({next(self._serial)})"}, kind="fault")
        unlucky = crc32(f"{self._scenario.seed} {request.path_qs}".encode()) % 5 == 0
        if self._fault == "some_500" and unlucky:
            return Answer({"message": "Server error"}, status=500, kind="fault")
        return None

    def _damaged(self, request, answer):
        fields, links = answer.fields, answer.links
        if self._fault == "login_wall" and "name" in fields:
            fields = fields | {"name": "Log in to see this product"}
        elif self._fault == "blanked":
            fields, *links = (x | {"price": ""} if "price" in x else x for x in (fields, *links))
        elif self._fault == "cut_lists" and request.path.startswith(("/list", "/search")):
            links = [] if request.query else links[:1]
        damaged = replace(answer, fields=fields, links=links)
        return answer if damaged == answer else replace(damaged, kind="fault")

    def _answer(self, request, form):
        section, *rest = request.path[1:].split("/")
        if section in _NEEDS_LOGIN and self._patterns & LOGINS:
            if "session_cookie" in self._patterns:
                shown, refusal = request.cookies.get("session"), 403
            else:
                shown, refusal = request.headers.get("Authorization"), 401
            if shown != self._token:
                return Answer({"message": "Log in first"}, status=refusal, kind="refused")
        number = int(form.get("page") or request.query.get("page", 1))
        pages = {
            "": self._home,
            "login": lambda: self._login(request.method),
            "eur": self._euros,
            "shop": lambda: Answer({"heading": "Shop"}, self._front_links()),
            "department": self._department,
            "list": lambda category: self._list(category, number, _currency(request)),
            "product": lambda sku, *_: self._product(self._shown(sku, request), request),
            "price": lambda sku: Answer(_price(self._shown(sku, request), _currency(request))),
            "reviews": lambda sku: Answer({"stars": f"{self._shown(sku, request).price // 10} *"}),
            "end": lambda: Answer({"message": "Goodbye"}),
            "search": lambda: self._search(number),
            "about": lambda: self._about(request.headers["Accept-Language"]),
        }
        return pages[section](*rest)

    @property
    def _shop(self):
        return self._day.shop

    @property
    def _token(self):
        return f"t{crc32(f'day {self._day.number}'.encode()):08x}"

    def _login(self, method):
        if method == "GET":
            return Answer({"message": "Who are you?"})
        if "session_cookie" in self._patterns:
            return Answer({"message": "Welcome"}, cookies={"session": self._token})
        return Answer({"token": self._token})

    def _home(self):
        titles = {f"title-{category}": title for category, title in self._shop.titles.items()}
        asks = self._patterns & {"currency_page", "currency_redirect"}
        links = [_link("menu", "/eur")] if asks else self._front_links()
        return Answer({"brand": self._shop.brand} | titles, links)

    def _euros(self):
        answer = Answer({"message": "Euros"}, [_link("menu", "/shop")], cookies={"currency": "EUR"})
        if "currency_redirect" in self._patterns:
            answer.status, answer.headers = 303, {"Location": "/shop"}
        return answer

    def _front_links(self):
        if "nested" in self._patterns:
            return [_link("menu", f"/department/{n}") for n in range(len(self._shop.titles))[:2]]
        return [_link("list", f"/list/{category}") for category in self._shop.titles]

    def _department(self, number):
        categories = list(self._shop.titles)[int(number) :: 2]
        links = [_link("list", f"/list/{category}") for category in categories]
        return Answer({"heading": f"Department {number}"}, links)

    def _list(self, category, number, currency):
        products = [x for x in self._shop.products.values() if x.listed and x.category == category]
        if "by_price" in self._patterns:
            products.sort(key=lambda product: product.price)
        elif "newest_first" in self._patterns:
            products.reverse()
        answer = self._paginated(f"/list/{category}", products, number, currency)
        if not answer.links and number > 1 and "empty_lists" not in self._patterns:
            return Answer({"message": "Not found"}, status=404, kind="404")
        answer.fields = {"category": category, "title": self._shop.titles[category]}
        return answer

    def _search(self, number):
        # It runs beside the other start requests, so it must not depend on their cookies.
        products = [x for x in self._shop.products.values() if x.listed and x.price <= 20]
        return self._paginated("/search", products, number, "USD")

    def _paginated(self, path, products, number, currency):
        size = self._scenario.page_size
        links = [
            _link("product", x.path(x.listed_address), sku=x.sku, **_price(x, currency))
            for x in products[(number - 1) * size : number * size]
        ]
        if len(products) > number * size:
            links.append(_link("next", f"{path}?page={number + 1}", number=number + 1))
        return Answer(links=links, kind="page" if links else "empty")

    def _shown(self, sku, request):
        product = self._earlier.get(page_of(request.path))
        is_known = product and address_in(request.path) <= product.address
        return product if is_known else self._shop.products[int(sku)]

    def _product(self, product, request):
        path = product.path(product.address)
        if request.path != path:
            links = [_link("moved", path)]
            return Answer(links=links, status=301, headers={"Location": path}, kind="moved")
        if product.removal:
            return _removed(product.removal)
        if product.sold_out:
            return Answer({"availability": "sold out"})
        fields = {"name": f"Product {product.sku}", "availability": "in stock"}
        if self._patterns & {"in_place_home", "in_place_lists"}:
            fields["category"] = product.category
        if "own_download" not in self._patterns:
            fields |= _price(product, _currency(request))
        related = product.related if "related" in self._patterns else []
        return Answer(fields, [_link("related", f"/product/{other}") for other in related])

    def _about(self, language):
        news = self._earlier.get(language, self._shop.news)
        return Answer({"language": language, "text": f"{GREETINGS[language]} {news}"})


def _removed(removal):
    if removal == "notice":
        return Answer({"message": "This product is not available"}, kind="notice")
    if removal.endswith("home"):
        return Answer(status=int(removal[:3]), headers={"Location": "/"}, kind="home")
    return Answer({"message": "Not found"}, status=int(removal), kind=removal)


def _currency(request):
    return request.cookies.get("currency", "USD")


def _price(product, currency):
    return {"price": f"{product.price - (currency == 'EUR')} {currency}"}


def _link(rel, href, **texts):
    return {"rel": rel, "href": href} | {name: str(text) for name, text in texts.items()}


def _as_json(answer):
    return json.dumps({"fields": answer.fields, "links": answer.links})


def _as_html(answer):
    fields = "".join(f'<p class="{name}">{text}</p>' for name, text in answer.fields.items())
    return f"<html><body>{fields}<ul>{''.join(map(_card, answer.links))}</ul></body></html>"


def _card(link):
    texts = {name: text for name, text in link.items() if name not in ("rel", "href")}
    spans = "".join(f' <span class="{name}">{text}</span>' for name, text in texts.items())
    return f'<li><a rel="{link["rel"]}" href="{link["href"]}">More</a>{spans}</li>'
