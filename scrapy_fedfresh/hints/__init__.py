"""What sitemaps, feeds and listing pages say about other pages."""
