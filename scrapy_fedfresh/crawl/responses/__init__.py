"""From the site's answer, or a stored one, to the spider.

``classifier`` says what a response means for its visit. ``stored`` records it, and ``reuse`` gives
it to the spider in a later run. ``validators`` asks for a 304 where that would do, and ``losses``
notices a page that has nothing left to show.
"""
