"""What Scrapy loads: the scheduler, the middlewares and the extensions."""
