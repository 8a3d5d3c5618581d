"""Does once, for the processes that are forked from this one, what each would do as it starts.

None of it may start a thread, which a fork would lose. A *fresh* run does it all for itself.
"""

from importlib import import_module

from scrapy.settings import Settings
from scrapy.utils.misc import walk_modules_iter

from scrapy_fedfresh.model.network import scorer
from scrapy_fedfresh.settings.table import read_given

list(walk_modules_iter("scrapy.commands"))
for _name in ("logformatter", "statscollectors"):
    import_module(f"scrapy.{_name}")
for _name in ("not_modified", "politeness", "redis_seeds", "spidermiddlewares"):
    import_module(f"scrapy_fedfresh.components.{_name}")
for _name in ("sqlalchemy.dialects.mysql", "sqlalchemy.dialects.sqlite", "tests.harness.shop"):
    import_module(_name)

# Both cache their work.
scorer._session()
read_given(Settings())
