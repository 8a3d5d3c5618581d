"""Ordinary spiders, which know nothing of the add-on."""

import os

SITE_URL = os.environ["SITE_URL"]
DOMAINS = ["127.0.0.1"]


def words(selection) -> str:
    """Return the text in the selected elements, with its spacing normalised."""
    texts = selection.xpath(".//text()[not(ancestor::script or ancestor::style)]").getall()
    return " ".join(" ".join(texts).split())
