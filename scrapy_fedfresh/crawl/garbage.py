"""Keeps Python's garbage collector from walking, again and again, what was there before a crawl.

A full collection stops the event loop, and most of what it finds are the libraries' classes and
functions. A frozen object is still freed with its last reference, unless it is part of a cycle.
"""

import gc

# Python 3.12 counts some hundreds of its own objects as frozen.
FEW = 2000


class FrozenHeap:
    def __init__(self) -> None:
        self._is_ours = False

    def freeze(self) -> None:
        """Leave the collector alone if the application, or another crawl, has frozen objects."""
        self._is_ours = gc.get_freeze_count() < FEW
        if self._is_ours:
            gc.freeze()

    async def thaw(self) -> None:
        if self._is_ours:
            gc.unfreeze()
