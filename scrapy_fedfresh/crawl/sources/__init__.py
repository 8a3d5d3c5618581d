"""Sitemaps, feeds and change logs, on the event loop.

``finder`` notes those that sites name, for the coordinator to try. ``visits`` fetches the ones that
the add-on reads for itself, from lease to result, and keeps them from the spider. ``reader`` turns
a response into hints, also where it is a sitemap that the spider has asked for, and so a page.
``logs`` runs the adapters that know the platforms' change logs, for the finder and the reader.
"""
