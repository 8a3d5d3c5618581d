"""A django-oscar shop on SQLite and Whoosh, with Oscar's own templates."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from benchmarks.real_sites.catalogue import Catalogue
from benchmarks.real_sites.clock import Clock
from benchmarks.real_sites.install import virtual_environment
from benchmarks.real_sites.processes import free_port, run, server
from benchmarks.real_sites.sites.base import HERE, Site

MANAGE = HERE / "oscar_files/manage.py"
REQUIREMENTS = ("django-oscar[sorl-thumbnail]~=4.2.0", "whoosh~=2.7.4")
PRODUCTS = 96


class Oscar(Site):
    name = "oscar"
    spiders = dict.fromkeys(
        ["oscar_prices", "oscar_details", "oscar_slow_fields", "oscar_crawl"], "sku"
    )

    def __init__(self, folder: Path, port: int, clock: Clock, seed: int) -> None:
        super().__init__(folder, port, clock, seed)
        self._python = virtual_environment("oscar", *REQUIREMENTS)
        self._catalogue = Catalogue(PRODUCTS, seed)
        self._environment = {"SITE_DATA": str(self.data)}

    def build(self) -> None:
        self._manage("install")
        self._save(self._products(), known=[])

    @contextmanager
    def serve(self) -> Iterator[int]:
        port = free_port()
        command = [self._python, MANAGE, "serve", str(port)]
        environment = self._environment | self.clock.for_servers
        with server(command, environment, address=port, log=self.folder / "django.log"):
            yield port

    def edit(self, day: int) -> list[str]:
        known = self._products()
        notes = self._catalogue.advance(day)
        self._save(self._products(), known)
        return notes

    def _products(self) -> list[dict[str, object]]:
        catalogue = self._catalogue
        return [asdict(each) | {"price": catalogue.price(each)} for each in catalogue.products]

    def _save(self, products: list[dict[str, object]], known: list[dict[str, object]]) -> None:
        self._manage("save", json.dumps([each for each in products if each not in known]))

    def _manage(self, verb: str, stdin: str = "") -> None:
        run([self._python, MANAGE, verb], self._environment | self.clock.for_commands, stdin=stdin)
