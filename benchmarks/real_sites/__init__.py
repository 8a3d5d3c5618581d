"""Daily crawls of real site software, with stock Scrapy as the truth.

`install` fetches the software. `articles`, `catalogue` and `threads` draw the content and each
day's edits, and a module in `sites` puts them into one site and serves it. `front` stands before it
and counts requests. `runner` turns the `clock` a day at a time, and has `crawls` run each of the
`spiders` with and without the add-on, unless `stock` has kept the run without. `rows` compares the
two, and `report` prints the figures beside the targets in `cases`.

The runner needs only the standard library. The crawlers and the sites have their own environments.
"""
