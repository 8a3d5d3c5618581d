"""Keeping a crawl on the user's topic."""
