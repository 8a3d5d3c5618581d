"""What a crawl stores about itself for ``status``, ``explain`` and the report.

Commands must answer at once for a million pages, so the coordinator keeps small documents up to
date as it commits, and commands read those. Each module has both the writing and the reading of
one: ``summary`` (counts, a sample of pages and spending, with ``hint_use``), ``runs`` (what each
run cost and found), ``history`` (freshness over time), ``left_out`` and ``shortfalls``. Workers
share these documents, so each writer adds its own part to what is stored.

The others store nothing. ``holds`` puts holds into words, and ``page_hints`` and ``next_visit``
work out for ``explain`` what the crawl would make of one page.
"""
