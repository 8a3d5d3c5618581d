"""Does once, for the processes that are forked from this one, what each would do as it starts.

None of it may start a thread, which a fork would lose. A *fresh* run does it all for itself.
"""

from importlib import import_module

from scrapy import cmdline
from scrapy.settings import Settings
from scrapy.utils.misc import walk_modules_iter

from scrapy_fedfresh.model.network import scorer
from scrapy_fedfresh.settings.table import read_given
from tests.harness.shortcuts import take_shortcuts

take_shortcuts()

# These cache their work.
scorer._session()
read_given(Settings())
cmdline._get_commands_dict(Settings(), inproject=True)

for _name in ("change_logs", "cluster", "storage"):
    list(walk_modules_iter(f"scrapy_fedfresh.{_name}"))
for _name in ("logformatter", "statscollectors"):
    import_module(f"scrapy.{_name}")
for _name in ("not_modified", "politeness", "redis_seeds", "spidermiddlewares"):
    import_module(f"scrapy_fedfresh.components.{_name}")
for _name in ("mysql", "postgresql", "sqlite"):
    import_module(f"sqlalchemy.dialects.{_name}")
for _name in ("changes", "export", "history"):
    import_module(f"scrapy_fedfresh.commands.{_name}")
for _name in ("shop", "workers"):
    import_module(f"tests.harness.{_name}")
