"""Speed and memory beside stock Scrapy and scrapy-redis. See docs/measurements/speed.md."""
