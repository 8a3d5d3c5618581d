"""Daily crawls of real site software, with stock Scrapy as the truth.

`install` fetches the software. A module in `sites` builds one site, serves it and edits it, with
words from `prose`. `front` stands before it and counts requests. `runner` turns the `clock` a day
at a time, and has `crawls` run each of the `spiders` with and without the add-on. `rows` compares
the two, and `report` prints the figures. Only the spiders need more than the standard library.
"""
