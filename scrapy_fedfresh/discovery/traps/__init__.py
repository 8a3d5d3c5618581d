"""Crawler traps: calendars, session ids and endless parameters.

A URL's look proves nothing, so nothing is left out until fetches have shown it to be useless.
``shapes`` groups the URLs that are judged together. ``detector`` counts the pages of each shape
that show nothing new, and after very many in a row cuts the links that only such pages hold.
``session_ids`` learns the parameters that change to no effect, and gives their URLs one key.
``stored`` keeps what both have learned, and joins it with what other workers have.
"""
