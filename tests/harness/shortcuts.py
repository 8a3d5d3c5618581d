"""Spares Scrapy work that it repeats for each crawl or request, with the same results."""

from copy import deepcopy
from functools import cache

from scrapy import cmdline
from scrapy.downloadermiddlewares import httpproxy
from scrapy.settings import SettingsAttribute


def take_shortcuts():
    # Each crawl copies all its settings several times, by way of the slow pickle protocol.
    SettingsAttribute.__deepcopy__ = lambda self, memo: SettingsAttribute(
        deepcopy(self.value, memo), self.priority
    )
    # Each request has the whole environment searched.
    httpproxy.proxy_bypass = cache(httpproxy.proxy_bypass)
    # Each command reads the metadata of every installed package.
    cmdline.entry_points = cache(cmdline.entry_points)
    cmdline.entry_points(group="scrapy.commands")
