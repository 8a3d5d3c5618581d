"""Items known by their keys: their values, their events, and the targets that follow those.

An item that has passed the pipelines becomes plain ``values``, and ``keys`` gives it a key. Its
visit then ``claims`` that key for its page. Within the commit that stores the page, ``writer`` has
``entries`` work out what the claims add, change and remove, and logs an event for each. ``holders``
keeps an entry small when many pages yield its item. ``storage/items.py`` has the stored forms.

A target is the ``mirror`` or the ``webhook``. Each has a ``follower``, a thread that reads the log
from the target's own cursor, so a target that is away delays no crawl and catches up later.
"""
