"""What looking for context pages costs in requests, on a shop that seems to be full of them."""

import random
import threading
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from statistics import mean
from tempfile import TemporaryDirectory

from speed.runs import fedfresh, judge, run, show

CATEGORIES, LIST_PAGES, PRODUCTS_A_LIST = 4, 5, 10
DAYS = 6
# Each product has one of these chances of a new price on a day.
DAILY_CHANCES = (0.002, 0.002, 0.02, 0.2)


def safety(options):
    """Requests on a shop with tracking cookies, against the package of --baseline-python."""
    if not options.baseline_python:
        raise SystemExit("The measure safety needs --baseline-python.")
    # The model's sampling moves one round's count by up to a tenth, so the range is shown too.
    results = {}
    for name, python in {"baseline": options.baseline_python, "this code": None}.items():
        rounds = [_later_requests(python) for _ in range(options.repeats)]
        results[name] = {"mean": mean(rounds), "least": min(rounds), "most": max(rounds)}
    show(f"Requests on days 2 to {DAYS}, with a tracking cookie and a page counter", results)
    theirs, ours = (figures["mean"] for figures in results.values())
    return judge(1.1, {"against the baseline": ours / theirs})


def _later_requests(python):
    """Crawl a new shop daily, and count the requests after the first day."""
    shop = _Shop()
    with TemporaryDirectory() as directory, _serving(shop) as address:
        crawl = partial(run, "counting", fedfresh(directory), start_urls=[address + "/"])
        crawl(python=python)
        if set(shop.requests) != set(shop.links):
            raise SystemExit("The first crawl did not fetch the whole shop.")
        shop.requests.clear()
        for day in range(1, DAYS):
            shop.reprice()
            crawl(python=python, days_ahead=day)
    return len(shop.requests)


class _Shop:
    """Home links to each category's first list page, and that to its products and the next."""

    def __init__(self):
        self.requests = []
        self.links = {"/": [f"/category-{number}/page-0" for number in range(CATEGORIES)]}
        self._random = random.Random(0)
        self._prices, self._chances = {}, {}
        for category in range(CATEGORIES):
            lists = [f"/category-{category}/page-{number}" for number in range(LIST_PAGES)]
            for number, path in enumerate(lists):
                products = [self._add_product() for _ in range(PRODUCTS_A_LIST)]
                self.links[path] = products + lists[number + 1 : number + 2]

    def reprice(self):
        for path, chance in self._chances.items():
            self._prices[path] += self._random.random() < chance

    def html(self, path):
        price = f'<p class="price">{self._prices[path]}</p>' if path in self._prices else ""
        links = "".join(f'<a href="{target}">More</a>' for target in self.links[path])
        return f"<html><body><h1>{path}</h1>{price}{links}</body></html>"

    def _add_product(self):
        path = f"/product/{len(self._prices)}"
        self._prices[path], self._chances[path] = 10, self._random.choice(DAILY_CHANCES)
        self.links[path] = []
        return path


@contextmanager
def _serving(shop):
    views = count()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self):
            shop.requests.append(self.path)
            body = shop.html(self.path).encode()
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Set-Cookie", f"view={next(views)}; Path=/")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *args):
            """Stay quiet."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
