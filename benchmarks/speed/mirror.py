"""What the mirror costs a run in which few rows change, and every page is confirmed."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4
from zlib import crc32

from speed.runs import fedfresh, judge, medians_of, run, show
from speed.web import answering

ROWS_PER_PAGE = 50
ALWAYS_DUE = [{"match": ".", "min_interval": 0, "max_interval": 0}]


class Catalogue:
    """Lists that form a tree. Each day, one row in a hundred gets a new price."""

    def __init__(self, rows):
        self.day = 0
        self._pages = rows // ROWS_PER_PAGE

    def answer(self, request):
        page = int(re.search(rb"/list/(\d+)", request)[1])
        rows = "".join(map(self._row, range(page * ROWS_PER_PAGE, (page + 1) * ROWS_PER_PAGE)))
        children = range(5 * page + 1, min(5 * page + 6, self._pages))
        links = "".join(f'<a href="/list/{child}">More</a>' for child in children)
        body = f"<html><body><table>{rows}</table>{links}</body></html>".encode()
        head = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: %d\r\n\r\n"
        return head % len(body) + body

    def _row(self, number):
        price = 10.5 + number % 90 + (crc32(b"%d" % number) % 100 < self.day)
        return f"<tr><td>Table {number}</td><td>{price}</td><td>yes</td></tr>"


def mirror(options):
    """CPU with a mirror against none, when 1% of the rows change. It needs --postgresql."""
    if not options.postgresql:
        raise SystemExit("Give --postgresql the URL of a database in which a table may be made.")
    site, table = Catalogue(options.rows), f"speed_{uuid4().hex[:8]}"
    with TemporaryDirectory() as directory, answering(site.answer) as address:
        urls = {"none": None, "SQLite": f"sqlite:///{directory}/mirror.db"}
        urls["PostgreSQL"] = options.postgresql

        def crawl(name, **settings):
            if urls[name]:
                settings |= {"MIRROR": urls[name], "MIRROR_TABLE": table}
            settings = fedfresh(Path(directory, name), ITEM_KEY=["name"], **settings)
            return run("lists", settings, start_urls=[f"{address}/list/0"])

        def next_day(name):
            figures = crawl(name, RULES=ALWAYS_DUE)
            return {"CPU s": figures["cpu_s"], "rows changed": figures["changed"]}

        def race():
            """The contenders run at once, since a shared machine's speed changes by the minute."""
            site.day += 1
            with ThreadPoolExecutor(len(urls)) as pool:
                return dict(zip(urls, pool.map(next_day, urls), strict=True))

        crawl("none")
        try:
            for name in ("SQLite", "PostgreSQL"):
                shutil.copytree(Path(directory, "none"), Path(directory, name))
            for name in urls:
                # Nothing is due, not even a list, so this only fills a table.
                crawl(name, WHOLE_RUN=False, MIN_INTERVAL="1d")
            results = medians_of([race() for _ in range(options.repeats)])
        finally:
            _drop(options.postgresql, table)
    show(f"The crawler's CPU for a run that changes 1% of {options.rows:,} rows", results)
    without = results.pop("none")["CPU s"]
    return judge(1.1, {f"{x} against none": y["CPU s"] / without for x, y in results.items()})


def _drop(url, table):
    import psycopg  # here, so that no other measure needs it

    with psycopg.connect(url, autocommit=True) as connection:
        if connection.execute("SELECT to_regclass(%s)", [table]).fetchone()[0]:
            connection.execute(f"DROP TABLE {table}, {table}_history")
            connection.execute("DELETE FROM _fedfresh_mirrors WHERE name = %s", [table])
