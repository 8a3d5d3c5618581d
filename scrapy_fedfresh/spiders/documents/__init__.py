"""`DocumentSpider`, which turns a site into sections of Markdown.

`spider` decides what to fetch, within a `scope`. It hands each body to a `reader`, which is a
process whose CPU time is limited, and gets back a `document`. In that process, `webpage` reads
a page's links and directives, `main_text` picks its main element, and `markdown` converts that.
`pdf` does the same for a PDF. Both give passages under headings, which `sections` cuts and names.

A document depends on nothing but its own URL and body, so that an unchanged page gives unchanged
items in whatever order, and on whichever worker, it is read.
"""
