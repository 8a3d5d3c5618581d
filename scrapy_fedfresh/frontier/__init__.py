"""What to fetch next. It is handed the time, and does no I/O, so the lab can replay it.

``Frontier`` is the way in: ``take`` leases pages, ``record`` hears how their fetches ended, and
``ask`` gives pages a reason to be fetched. In each process a page has a state (``queues``)::

    idle -> queued -> leased -> idle again, or visited until a single run ends

It leaves its rest in one of two ways. It is *due* if it is new, has a ``Reason`` or has reached its
maximum interval (``outcomes``), or if it gives hints and its time has come (``polling``). Or it is
*chosen* by the ``planner``, because a fetch would buy enough fresh time. ``scoring`` says how much,
from the model's odds and the page's ``importance``. ``price`` finds the one price at which the
budget or the target is just met, and a page is chosen when it is worth more. ``once`` ranks the
pages for the time until the next run, and ``continuous`` scores them over and over. Both add a few
random probes, so that the model also sees the pages that it would have left alone.

A call of ``take`` gives out its leases in this order:

1. Pages that others wait for, such as ``logins``. Until those have run, only new pages follow.
2. Sitemaps, feeds and lists, since what they say decides which revisits are needed.
3. New pages and revisits, in the equal parts of ``shares``. Due pages go before chosen ones.

Hosts take turns in every queue. At the front of its queue, a page may still have to wait
(``turns``): until a whole run has reached it, or until those of its ``ancestors`` have run that
give it a session or its data. When a whole run has nothing to fetch, ``reuse`` leases the pages
that it has reached, to go through the spider from their stored responses.

``policy`` and ``field_ages`` hold what the user has asked for.
"""
