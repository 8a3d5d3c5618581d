"""What a worker does differently when it holds only some shards of a frontier.

Every shard is a frontier as workers have always shared one: Redis leases each page, refuses a
write from a worker that was overtaken, and journals the rows. To *hold* a shard is only to keep
all its rows in memory, to schedule them, and to read its mail. So it does no harm if two workers
hold one for a moment, and a shard changes hands without a pause.

A worker also keeps *guests*, which are rows of other shards: the ancestors of its pages, and the
logins, sources and lists that they depend on. It follows and fetches them as it does its own.

A link or a hint for another shard is a *letter*. The shard that it comes from stores it with the
visit that gave it, and the shard that it is for stores how far it has read with what it did.

``cluster.Shards`` only orders the steps. Each of its parts owns its state:

* Which shards: ``roster`` and ``assignment`` say which fall to this worker, ``holdings`` loads and
  drops their rows, and ``handover`` decides when, and fits them into the run with ``upkeep``.
* Rows of others: ``news`` takes in those that other workers wrote, ``guests`` keeps the ones that
  are needed, and ``remote`` lends them to the coordinator.
* Letters: ``routing`` sends them. On each of the ``rounds``, ``mail`` collects them, ``receiver``
  applies them, and ``relay`` carries changes and claims to the first shard.
* Waiting for others, by their notes in the roster: ``activity`` says when the run is over,
  ``new_pages`` when an item is nowhere else, and ``hinted`` when the budget is free for revisits.
* The whole state: ``totals`` merges the model, and adds up the ``summaries``.
"""
