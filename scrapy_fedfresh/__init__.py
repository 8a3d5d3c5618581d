"""A Scrapy add-on that learns when pages change and recrawls them accordingly.

``addon`` adds the ``components`` to a project's settings. They work on the event loop with the
parts in ``crawl``, which trade batches with the ``coordinator`` in a thread. That decides with the
pure packages (``graph``, ``frontier``, ``hints``, ``model``) and commits to ``storage``.

Every ``scrapy`` command imports this module, so it must import nothing that is slow.
"""

from scrapy_fedfresh.addon import Addon
from scrapy_fedfresh.errors import PageGone
from scrapy_fedfresh.masking import mask_logs

__all__ = ["Addon", "PageGone"]

mask_logs(__name__)
