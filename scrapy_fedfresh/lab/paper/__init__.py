"""The experiment of the paper that this project implements, on a simulated web.

``web`` makes sites with links, which a ``crawl`` must discover, as a replay need not.
``calibration`` fixes the budget by the heuristics alone, and ``trials`` then runs every method at
that budget. ``tally`` scores their fetches and ``traffic`` counts their bytes. ``results`` gathers
both over the seeds, for ``claims`` to judge and for ``tables`` and ``figures`` to show.
"""
