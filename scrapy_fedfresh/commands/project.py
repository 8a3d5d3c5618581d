"""Finding all the states of a project, wherever its settings and its spiders' own put them."""

import re
from collections.abc import Hashable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from scrapy import Spider
from scrapy.settings import Settings
from scrapy.spiderloader import get_spider_loader

from scrapy_fedfresh.commands.state import State
from scrapy_fedfresh.coordinator.stores import open_store, state_names
from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.settings import Config
from scrapy_fedfresh.storage.dump import require_whole

_ARGUMENTS = re.compile(r"-[0-9a-f]{12}$")


@dataclass(frozen=True)
class Owner:
    """A spider with its settings, or else the project's settings alone."""

    spider: str | None
    spider_class: type[Spider]
    settings: Settings
    config: Config

    @property
    def place(self) -> Hashable:
        if not self.config.shared:
            return self.config.directory
        names = ("URL", "HOST", "PORT", "DB", "PARAMS")
        return tuple(repr(self.settings.get(f"REDIS_{name}")) for name in names)

    def owns(self, state: str) -> bool:
        own = self.spider and self.config.state_name(self.spider, {})
        return own in (state, _ARGUMENTS.sub("", state))

    @contextmanager
    def opened(self, name: str) -> Iterator[State]:
        config, settings = self.config, self.settings
        with closing(open_store(config, settings, name, write=False, create=False)) as store:
            require_whole(store)
            yield State(name, self.spider or "SPIDER", self.spider_class, settings, config, store)


def find_states(settings: Settings) -> tuple[list[tuple[str, Owner]], list[str]]:
    """Return each state's name with its owner, and what kept any place from being searched."""
    loader, problems = get_spider_loader(settings), []
    places: dict[Hashable, list[Owner]] = {}
    for spider in (None, *sorted(loader.list())):
        own, spider_class = settings.copy(), loader.load(spider) if spider else Spider
        spider_class.update_settings(own)
        try:
            owner = Owner(spider, spider_class, own, Config.from_settings(own))
            places.setdefault(owner.place, []).append(owner)
        except FedfreshError as error:
            problems.append(str(error))
    states = []
    for owners in places.values():
        stranger = Owner(None, Spider, owners[0].settings, owners[0].config)
        try:
            names = state_names(stranger.config, stranger.settings)
        except FedfreshError as error:
            problems.append(str(error))
        else:
            states += [(x, next((y for y in owners if y.owns(x)), stranger)) for x in names]
    return sorted(states, key=lambda state: state[0]), list(dict.fromkeys(problems))
