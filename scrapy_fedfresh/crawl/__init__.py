"""What happens on Scrapy's event loop between a page's lease and its result."""
