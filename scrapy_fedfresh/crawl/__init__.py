"""What happens on Scrapy's event loop between a page's lease and its result.

The coordinator works in a thread, and ``batcher`` exchanges a report for a reply with it. A reply
brings leases. ``visits`` opens a ``visit`` for each, and ``tracker`` follows its requests through
Scrapy until the last has ended. On the way:

- ``requests`` decides what each yielded request is, and what is asked for.
- ``responses`` takes the site's answer, or a stored one, and ``spider_calls`` runs the callback.
  ``effects`` and ``blocking`` watch what else that does.
- ``output`` lets the changed items through, and sums the visit up for the next report.
- ``sources`` reads sitemaps, feeds and change logs, which the spider does not see.

``hosts`` knows when each site may be asked, and ``dispatcher`` holds requests until then.
``lifecycle`` orders the start and the end, at which ``log``, ``run_meter`` and ``alarms`` tell the
user how it went. ``components/observer.py`` builds and connects these parts. Whatever is private to
Scrapy is used through ``scrapy_internals``.
"""
