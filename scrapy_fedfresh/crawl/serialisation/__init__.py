"""Requests as bytes that a later run, or another worker, can make again.

``requests`` has the stored form. It has ``callbacks`` name the spider's methods and rules, and
``values`` pack the data in ``meta`` and ``cb_kwargs``. A request that would not come back as it was
is refused, and nothing that stored bytes name is imported.
"""
