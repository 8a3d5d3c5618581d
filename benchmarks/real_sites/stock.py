"""Keeps stock's runs, which depend only on the code, the spider, the seed and the day."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from benchmarks.real_sites.cases import case_of
from benchmarks.real_sites.crawls import SETTINGS, Crawl
from benchmarks.real_sites.front import Hit
from benchmarks.real_sites.install import ROOT, cached
from benchmarks.real_sites.sites import Site

HERE = Path(__file__).parent
#: Stands for the site's host and port, since each run has another port.
ADDRESS = "site.invalid"
DOCUMENT_SPIDER = [
    HERE / "spiders/documents.py",
    *sorted(ROOT.glob("scrapy_fedfresh/spiders/documents/*.py")),
]


class StockRuns:
    def __init__(self, site: Site, seed: int, python: Path) -> None:
        self._seed, self._address = seed, site.url.removeprefix("http://")
        own = [HERE / "php.py", HERE / "spiders/__init__.py", HERE / f"spiders/{site.name}.py"]
        self._name = f"{site.name}-stock"
        self._inputs = [*site.sources(), *map(Path.read_text, own), repr(SETTINGS)]
        self._inputs += _libraries(python)

    def get(self, spider: str, day: int, crawl: Callable[[int], Crawl]) -> Crawl:
        """Return the day's run, and call `crawl` for it only if none is kept."""
        seed = self._seed if day else "any"
        code = DOCUMENT_SPIDER if spider.endswith("_documents") else []
        folder = cached(self._name, [*self._inputs, *map(Path.read_text, code)], lambda _: None)
        path = folder / f"{case_of(spider).same_as or spider}-{seed}-{day}.json"
        if not path.exists():
            # The address keeps the drafts of two processes apart.
            draft = path.with_suffix(f".{self._address}")
            draft.write_text(json.dumps(asdict(crawl(day))).replace(self._address, ADDRESS))
            draft.replace(path)
        kept = json.loads(path.read_text().replace(ADDRESS, self._address))
        return Crawl(**kept | {"hits": [Hit(*hit) for hit in kept["hits"]]})


def _libraries(python: Path) -> list[str]:
    """Return the names and versions of what is installed for this Python, Scrapy among them."""
    installed = python.parents[1].glob("lib/python*/*-packages/*.dist-info")
    return sorted(path.name for path in installed) or [str(python)]
