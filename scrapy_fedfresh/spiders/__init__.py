"""Generic spiders, in the manner of Scrapy's own. They use only the add-on's public surface."""
