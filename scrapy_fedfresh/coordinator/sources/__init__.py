"""The sitemaps, feeds and change logs that the add-on reads for itself, in the coordinator.

``keeper`` takes in the reports of them, gives out their leases and has the table stored. A source
that the settings lead to is always read. Of those that sites name, ``trials`` chooses which to try,
and ``verdicts`` drops the ones that do not pay. When to read each is left to ``hints.polls``.
"""
