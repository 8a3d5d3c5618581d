"""Imports the add-on for the processes that are forked from this one, with a clock they can shift.

The add-on keeps the function that it finds in ``time``, so that is replaced first.
``datetime.now`` and ``date.today`` follow it.
"""

import ctypes
import gc
import sys
import time
from datetime import date, datetime
from importlib import import_module

assert "scrapy_fedfresh" not in sys.modules, "The add-on already holds the true clock."

ahead_s = 0.0
_true_time = time.time
time.time = lambda: _true_time() + ahead_s


def _set_class_method(builtin, name, function):
    """Change the class itself: a subclass would alter the type of every date in an item."""
    [attributes] = gc.get_referents(builtin.__dict__)
    attributes[name] = classmethod(function)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(builtin))


_set_class_method(datetime, "now", lambda cls, tz=None: cls.fromtimestamp(time.time(), tz))
_set_class_method(date, "today", lambda cls: cls.fromtimestamp(time.time()))

for _name in ("components.scheduler", "components.robotstxt", "commands.status", "commands.verify"):
    import_module(f"scrapy_fedfresh.{_name}")
