"""Decides what a crawl cannot tell from one visit: whether a page, a link or an item has gone.

Every doubt goes the same way. Its policy names the witnesses, the pages whose next fetch could
settle it. ``Witnesses`` has them fetched, says which are still to be waited for, and gives up on
those that keep failing. When none is left, the policy decides.

``losses`` asks whether pages that vanish are gone, or their site is down. ``links`` asks whether
anything still leads to a detached page, and ``moves`` whether another page has taken an item over.
Each may raise doubts for the next, so ``Review`` takes them in that order.
"""
