"""What the runner asks of a site."""

import shutil
import sys
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from pathlib import Path
from typing import ClassVar

from benchmarks.real_sites.clock import Clock
from benchmarks.real_sites.install import cached
from benchmarks.real_sites.processes import HOST

HERE = Path(__file__).parent
#: What shapes day 0, besides a site's own files.
SHAPING_MODULES = ("articles", "catalogue", "clock", "prose")


class Site(ABC):
    """One copy of a site, whose changing files are all under `data`."""

    name: ClassVar[str]
    #: Each spider of the site, with the fields of its item key between commas.
    spiders: ClassVar[dict[str, str]]

    def __init__(self, folder: Path, port: int, clock: Clock, seed: int) -> None:
        self.folder, self.clock = folder, clock
        self.data = folder / "data"
        self.url = f"http://{HOST}:{port}"

    @abstractmethod
    def build(self) -> None:
        """Write day 0 into `data`, in a form that can be moved to another folder and port."""

    @abstractmethod
    def serve(self) -> AbstractContextManager[int | Path]:
        """Start the site, and give its port or its folder of static files."""

    @abstractmethod
    def edit(self, day: int) -> list[str]:
        """Make the day's edits, and describe them."""

    def restore(self) -> None:
        """Put day 0 in place. It is built again only when the code that builds it has changed."""

        def build_and_keep(cache: Path) -> None:
            self.data.mkdir()
            self.build()
            shutil.move(self.data, cache / "data")

        day_zero = cached(f"{self.name}-day-0", [sys.version, *self.sources()], build_and_keep)
        shutil.copytree(day_zero / "data", self.data, symlinks=True)

    def sources(self) -> list[str]:
        """Return the code that builds and edits the site."""
        shared = [HERE.parent / f"{name}.py" for name in SHAPING_MODULES]
        own = [HERE / f"{self.name}.py", *(HERE / f"{self.name}_files").glob("*.*")]
        return [path.read_text() for path in sorted([*shared, *own])]
