"""Signals. A handler may take any of the arguments that are named here."""

__all__ = ["item_added", "item_changed", "item_removed", "page_changed", "page_gone", "page_new"]

# url, response and spider
page_new = object()
page_changed = object()
page_gone = object()

# key, before, after, url and spider
item_added = object()
item_changed = object()
item_removed = object()
