"""One faked wall clock for the site, its edits and the crawlers."""

import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.real_sites.install import Packages, debian

#: A fixed date keeps cached sites valid. It is ahead of the true clock, by which the kernel dates
#: files, because PHP and MediaWiki cache nothing from files that seem to come from the future.
DAY_ZERO = datetime(2035, 3, 5, tzinfo=UTC)
BUILD_HOUR, EDIT_HOUR, CRAWL_HOUR = -12, 2, 6


def common_packages() -> Packages:
    return debian("front", "nginx", "libfaketime")


class Clock:
    """Servers read the offset from a file, so they follow it without a restart."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / "clock"
        self._library = common_packages().find("usr/lib/*/faketime/libfaketimeMT.so.1")
        self.set(day=0, hour=BUILD_HOUR)

    def set(self, day: int, hour: int) -> None:
        target = DAY_ZERO + timedelta(days=day, hours=hour)
        self._offset = f"{round(target.timestamp() - time.time()):+d}"
        draft = self._file.with_suffix(".new")
        draft.write_text(self._offset)
        draft.replace(self._file)

    def wait_for_servers(self) -> None:
        """They read the file once in each true second. At every look, it would slow PHP down."""
        time.sleep(1.01 - time.time() % 1)

    def now(self) -> float:
        return time.time() + int(self._offset)

    @property
    def for_servers(self) -> dict[str, str]:
        following = {"FAKETIME_TIMESTAMP_FILE": str(self._file), "FAKETIME_CACHE_DURATION": "0"}
        return self._preload | following

    @property
    def for_commands(self) -> dict[str, str]:
        return self._preload | {"FAKETIME": self._offset}

    @property
    def _preload(self) -> dict[str, str]:
        return {
            "LD_PRELOAD": str(self._library),
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            "NO_FAKE_STAT": "1",
            "TZ": "UTC",
        }
