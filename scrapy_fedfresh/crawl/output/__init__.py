"""From what the spider yields to what users get.

``filter`` compares a page's items with its stored version, and passes on those that differ.
``pipelines``, ``media`` and ``feeds`` follow them until they are safe, and ``items`` tells the
dataset what became of each. ``results`` sums the visit up for the coordinator.
"""
