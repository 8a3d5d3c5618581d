"""Schedules on a simulated clock, for ``replay``, ``simulate`` and the benchmarks.

A ``trace`` says when a site's pages came, changed and went. A ``world`` answers fetches from it,
and shows nothing of the future. A ``run`` lets one schedule spend a budget there: a known policy
from ``baselines``, or a ``node``, which is the crawler's own frontier and model. ``sitemap``,
``lists`` and ``members`` are runs in which the node also has hints or notices. ``metrics`` scores
the log of fetches against the trace.

``replay`` builds a run for each site in a ``process_pool``, and ``learning`` advances them in step,
with the rounds in which nodes share a model. Equal seeds give equal results, whatever the number
of processes.
"""
