"""What Scrapy loads: the scheduler, the middlewares and the extensions.

``addon`` names these in the settings, and each is a thin ``from_crawler`` shell. Scrapy builds
extensions first, so ``observer`` opens the state and builds the parts in ``crawl``. The others find
those through ``crawl_of``.

A request leaves the ``scheduler``, which hands out what the coordinator has leased. On its way to
the site it passes ``robotstxt`` and ``politeness``, which keep each host's rules and pace. In a
whole run, ``not_modified`` puts the stored response in the place of a 304. What the callback yields
passes the ``spidermiddlewares``, and its requests come back to the scheduler.

``redis_seeds`` reads start URLs from scrapy-redis's queue. The other extensions are named only if a
setting asks for them, so that no other crawl pays for their imports: ``targets`` (with
``mirroring``) feeds the mirror and the webhook, ``metrics`` serves Prometheus, and ``federation``
and ``notices`` talk to other members.
"""
