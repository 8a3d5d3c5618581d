"""A django-machina forum on SQLite, with its own templates, which guests may read."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.real_sites import threads
from benchmarks.real_sites.clock import Clock
from benchmarks.real_sites.install import virtual_environment
from benchmarks.real_sites.processes import free_port, run, server
from benchmarks.real_sites.sites.base import HERE, Site

MANAGE = HERE / "machina_files/manage.py"
REQUIREMENTS = ("django-machina~=1.3.1", "django~=4.2.0")
TOPICS = 96
#: The parts of a change that describe it.
NOTED = ("action", "topic", "post", "forum", "subject")


class Machina(Site):
    name = "machina"
    spiders = {"machina_posts": "id", "machina_crawl": "url"}

    def __init__(self, folder: Path, port: int, clock: Clock, seed: int) -> None:
        super().__init__(folder, port, clock, seed)
        self._python = virtual_environment("machina", *REQUIREMENTS)
        self._threads = threads.Threads(TOPICS, seed)
        self._environment = {"SITE_DATA": str(self.data)}

    def build(self) -> None:
        self._manage("install", self._threads.history)

    @contextmanager
    def serve(self) -> Iterator[int]:
        port = free_port()
        command = [self._python, MANAGE, "serve", str(port)]
        environment = self._environment | self.clock.for_servers
        with server(command, environment, address=port, log=self.folder / "django.log"):
            yield port

    def edit(self, day: int) -> list[str]:
        changes = self._threads.advance(day)
        self._manage("change", changes)
        return [" | ".join(str(each[part]) for part in NOTED if part in each) for each in changes]

    def sources(self) -> list[str]:
        return [*super().sources(), Path(threads.__file__).read_text()]

    def _manage(self, verb: str, changes: list[threads.Change]) -> None:
        environment = self._environment | self.clock.for_commands
        run([self._python, MANAGE, verb], environment, stdin=json.dumps(changes))
