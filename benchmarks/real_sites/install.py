"""Fetches the software into a cache, without root and without a change to the system."""

import configparser
import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.real_sites.processes import BenchmarkError, run

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("REAL_SITES_CACHE") or ROOT / ".venv-real-sites").resolve()


def cached(name: str, inputs: Iterable[str], build: Callable[[Path], None]) -> Path:
    """Return the folder that `build` filled for these inputs, in this checkout or another."""
    digest = hashlib.sha256("\0".join(inputs).encode()).hexdigest()[:10]
    folder = CACHE / f"{name}-{digest}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            print(f"Setting up {folder} ...", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            (folder / "ready").touch()
    return folder


def virtual_environment(name: str, *requirements: str) -> Path:
    """Return a Python that has the requirements."""

    def build(folder: Path) -> None:
        run([sys.executable, "-m", "venv", folder])
        run([folder / "bin/python", "-m", "pip", "install", "--quiet", *requirements])

    return cached(name, [sys.version, *requirements], build) / "bin/python"


def crawler_python() -> Path:
    """Return a Python with what the add-on needs. The add-on itself comes from the checkout."""
    setup = configparser.ConfigParser(interpolation=None)
    setup.read(ROOT / "setup.cfg")
    extras = setup["options.extras_require"]
    lines = "\n".join([setup["options"]["install_requires"], extras["mirror"], extras["documents"]])
    return virtual_environment("crawler", *filter(None, lines.splitlines()), "scrapy-deltafetch")


@dataclass(frozen=True)
class Packages:
    """Debian's packages, unpacked under `root`, less those that the system has already."""

    root: Path

    def find(self, pattern: str) -> Path:
        for root in (self.root, Path("/")):
            if found := sorted(root.glob(pattern)):
                return found[-1]
        raise BenchmarkError(f"{pattern} is missing. Delete {self.root.parent} and run this again.")

    @property
    def environment(self) -> dict[str, str]:
        libraries = [*self.root.glob("usr/lib/*-linux-*"), *self.root.glob("lib/*-linux-*")]
        return {"LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries))}


def debian(name: str, *packages: str) -> Packages:
    def build(folder: Path) -> None:
        if not shutil.which("apt-get"):
            raise BenchmarkError("This needs Debian's packages. Run it on Debian 12.")
        fetch = 'source "$0" && fetch_debian "$@"'
        run(["bash", "-c", fetch, ROOT / "scripts/debian.sh", folder, "", *packages])
        _keep_links_inside(folder / "root")

    return Packages(cached(name, packages, build) / "root")


def _keep_links_inside(root: Path) -> None:
    """Point absolute links at the unpacked files, since they assume an installation in /."""
    for link in filter(Path.is_symlink, list(root.rglob("*"))):
        target = link.readlink()
        if target.is_absolute() and os.path.lexists(inside := root / target.relative_to("/")):
            link.unlink()
            link.symlink_to(inside)
