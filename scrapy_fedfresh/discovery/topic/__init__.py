"""Keeping a crawl on the user's topic.

``page_text`` takes a response's title, prose and links, and ``boilerplate`` strips what its site
repeats on every page. What is left is scored from 0 to 1 in one of two ways. ``relevance`` needs no
model: it counts keywords (``words``), and has a ``classifier`` learn from the example pages and
from those that the keywords vouch for. ``meaning`` asks a sentence-embedding model.

A link is scored by its own words and by the page that it is on, and the best are fetched first. A
branch is given up after too many irrelevant pages in a row. ``branches`` takes it up again if a
shorter way into it is found.
"""
