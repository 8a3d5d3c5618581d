"""The only writer of a state. It takes reports, teaches the model, commits, and leases pages.

The event loop never waits for the store. It gathers all that has happened in a ``Report``, says in
a ``Demand`` how much more it can take, and has a pool thread make one *exchange*, which gives a
``Reply``. ``messages`` defines the three. An exchange (``coordinator``) always goes in this order:

1. Catch up: with a clock that has gone back (``clock``), with other workers (``cluster``), and
   with what commands have left in the store (``orders``).
2. Absorb the report. Unused leases go back (``leases``), links become pages (``links``, within the
   limit of ``capacity``), readings of sitemaps and feeds are judged (``sources``), and results are
   entered (``transaction``). From results, ``context`` learns which pages others depend on,
   ``ranking`` which matter, and ``items`` what the dataset holds.
3. Commit. Now and then ``checkpoints`` adds the summary, the history and the model.
4. Lease what the frontier chooses, with each page's stored request and record.
5. Take a step in the ``review``, which decides what one visit cannot tell.
6. If a whole run has nothing left to fetch, lease pages to be reused.

Leases follow the commit, so the next pages are chosen from all that is known. A visit's row,
record, responses and change are committed together, so after a crash it has either happened or is
repeated. That rests on two rules. Rows are written through the page table, which so knows which to
commit, and all else that a visit writes goes into ``Transaction.batch``.

``parts`` builds what an exchange works on, from the store that ``stores`` opens. The same steps
serve a lone process, workers and shards: what differs is behind the protocols of ``cluster``. Where
another worker may write first, ``retries`` makes a refused change to a page again, and ``merges``
adds to a shared document. ``run_record`` keeps the items that belong to no page.

Other threads get at the model under ``Coordinator.lock``, as ``membership`` does for a federation.
"""
