"""Requests as bytes that a later run, or another worker, can make again."""
