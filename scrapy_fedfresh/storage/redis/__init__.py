"""The shared store: a frontier in Redis, for any number of workers.

Each write is one call of a script in ``lua/``, so it is atomic. ``commit.lua`` stores a batch,
renews the worker's leases, and answers with what the other workers have written since its last
call. Calls are numbered, so one that is sent again after a lost answer counts once.

From the socket up:

* ``client`` sends a command once, to the node that has its key. ``connection`` decides how long to
  go on trying.
* ``keyspace`` names a state's keys, runs the scripts, and turns their faults into errors.
  ``records`` and ``batches`` give the bytes, and ``migration`` makes a state or converts it.
* ``reader`` reads a state. ``store`` adds what a worker needs: leases, commits and news.
* ``sharded`` makes several such stores look like one. ``shard_set`` opens them and knows which are
  away, and ``locator`` finds the one that has a page.

``cluster`` is the other half: it keeps a worker's table in step with the news.
"""
