"""Change rates from a crawl's own observations: evidence, rhythm, bursts and trust in hints."""
