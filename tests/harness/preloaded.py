"""Imports the add-on for the processes that are forked from this one, with a clock they can shift.

The add-on keeps the function that it finds in ``time``, so that is replaced first.
"""

import sys
import time
from importlib import import_module

assert "scrapy_fedfresh" not in sys.modules, "The add-on already holds the true clock."

ahead_s = 0.0
_true_time = time.time
time.time = lambda: _true_time() + ahead_s

for _name in ("components.scheduler", "components.robotstxt", "commands.status", "commands.verify"):
    import_module(f"scrapy_fedfresh.{_name}")
