"""Whether a process has its frontier to itself, shares it, or holds a part of it.

There is one ``Coordinator``, and it does not know which. It is given a ``Cluster``, the interface
in ``coordinator/cluster.py``, and calls that at fixed points of every exchange:

    open_exchange -> listen -> commit -> has_more -> close_exchange

``assembly`` picks the implementation that suits the store, and puts the coordinator together.

``alone.Alone`` is a process on SQLite. It has nobody to listen to.

``workers.Workers`` is one of several processes on one frontier in Redis. Each has every row in
memory. Redis leases a page to one of them, and answers each commit with the rows that the others
have written, which ``listen`` merges into the table. A write that was overtaken is refused, and
``coordinator/retries.py`` makes it again.

``shards.cluster.Shards`` is a worker with the rows of some shards only. It uses a ``Workers`` for
those, and adds what it takes to hand shards over and to reach the pages of the others.

The first two have every page in their table, and ``whole`` has the answers that follow from that.
"""
