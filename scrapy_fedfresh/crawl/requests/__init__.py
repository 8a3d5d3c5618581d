"""From what the spider yields to what is asked for.

``classifier`` sorts requests into pages and steps. It reports a page if ``links`` finds news in its
request, and has ``steps`` filter the others. A whole run keeps each page's request in ``live``
until the page has passed. Otherwise ``stored`` makes it again. The other modules each decide one
thing about a request: its key, whether it is left out, how far it is on the topic, where it
redirects.
"""
