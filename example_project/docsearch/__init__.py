"""A search index that follows a site.

The crawl keeps the table ``sections`` equal to the site. An index then compares itself with that
table, and works only on what differs. So an update that was cut short is finished by the next.
"""
