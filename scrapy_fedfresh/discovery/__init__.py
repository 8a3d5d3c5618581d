"""Which pages belong in the crawl, and how much each matters."""
