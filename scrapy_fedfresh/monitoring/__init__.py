"""What a crawl stores about itself for ``status``, ``explain`` and the report."""
