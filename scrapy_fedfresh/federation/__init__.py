"""Nodes that improve one model together, and may share their checks of the same pages.

There is no server. Members talk through a ``board`` in Redis, and trust nothing that they read from
it. ``admission`` says who belongs, by a shared secret or a roster of keys (``identity``). Each of
the ``messages`` is signed together with the ``parameters`` that all must have in common.

The agreed weights are a ``checkpoint``, which counts only with the signatures of a quorum. Between
rounds, a ``member`` follows the newest one and gathers revisits. When enough members have enough of
those (``pacing``), any one calls a ``round``, and leads it:

1. Each member trains the checkpoint on the revisits that it has not shared yet (``learner``), and
   turns the change into a vector of bounded length (``averaging``).
2. The leader seats those who join in groups, each with a captain.
3. Each group adds up its vectors under masks that cancel in the sum (``aggregation``, with the
   primitives of ``crypto``). Members hold shares of each other's secrets, so the masks of one who
   drops out can still be taken off.
4. The leader averages the groups' sums and proposes the step. The members sign the new checkpoint,
   and the leader posts it.
5. Each member tries the new weights on its own observations, and uses them unless they fit clearly
   worse.

A round does no I/O and reads no clock. Its stages are generators that yield while they wait for a
``mailbox`` to fill, and ``Member.step`` carries the mail and tells the time. So the same code runs
in a crawl's thread and in the lab. A round that fails is given up, and another is called later.
Whatever happens is reported as ``events``, from which the log, the stats and ``status`` follow.

``notices`` is a second use of the board, and needs no rounds: members that crawl the same pages
tell each other what their fetches have found.
"""
