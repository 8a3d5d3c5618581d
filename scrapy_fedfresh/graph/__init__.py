"""The site as a graph of pages, and what becomes of each. It knows no Scrapy, store or clock.

``pages`` is the table: a row for each page, which hangs from the one parent that gave its request.
``life`` has the steps of a page's life cycle, and nothing else may take them.
``reasons`` lists why a page must be fetched, whatever the model thinks. ``lists`` says which pages
lead to the others, and so are read on every run.

A run walks the graph from the start pages down. ``reach`` stamps each page as a link reaches it,
and again when it has passed through the run: fetched, reused or carried over. The stamps keep a
whole run from fetching what stock Scrapy would not reach, and show what is left to reuse.

A page that its parent drops is detached. It is unlinked once no other page is found to lead to it,
and so is all that hangs from it, which ``tree`` works out.
"""
