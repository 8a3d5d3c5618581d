"""A project as most users have it: the defaults, an item key, a mirror and one run a day."""

from datetime import UTC, datetime, timedelta

from tests.harness.dataset import KEY
from tests.harness.targets import mirrored

#: A rule under which the products of a ``catalogue`` are not worth a fetch for a month.
RESTING = {"match": r"/p\d", "min_interval": "30d"}


def due(pattern):
    """Return a rule under which the pages that match are fetched on every run."""
    return {"match": pattern, "min_interval": 0, "max_interval": 0}


class Daily:
    def __init__(self, project):
        self._project = project
        self._mirror = f"sqlite:///{project.path / 'mirror.db'}"
        project.settings = KEY | {"FEDFRESH_MIRROR": self._mirror}

    def set_rules(self, *rules):
        self._project.settings["FEDFRESH_RULES"] = list(rules)

    def crawl(self, spider, settings=None, args=(), *, days_later=1, **expectations):
        return self.start(spider, settings, args, days_later=days_later).wait(**expectations)

    def start(self, spider, settings=None, args=(), *, days_later=1):
        self._project.days_ahead += days_later
        return self._project.start(spider, settings, args)

    def settle(self, spider, days=3):
        """Crawl until a quiet site's pages are no longer all fetched, and return the last run."""
        return [self.crawl(spider) for _ in range(days)][-1]

    @property
    def today(self):
        """The date that the latest run sees."""
        return datetime.now(UTC).astimezone().date() + timedelta(days=self._project.days_ahead)

    @property
    def rows(self):
        """The items in the mirror, by key."""
        return {
            key: {name: x for name, x in row.items() if not name.startswith("_")}
            for key, row in (mirrored(self._mirror) or {}).items()
        }


def requested(run, prefix):
    """Return the sorted paths that begin with *prefix*, which leaves out trials of hint sources."""
    return sorted(path for path in run.paths if path.startswith(prefix))


def by_name(items):
    return {item["name"]: item for item in items}
