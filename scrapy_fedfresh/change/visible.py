from scrapy_fedfresh.change.content import page_text

__all__ = ["page_text"]
