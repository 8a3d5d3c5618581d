"""Carries notices between members through the board. ``hints.notices`` says what they mean.

Each host has a feed for each day, under a name that only members can work out. ``batches`` packs
notices into the encrypted frames of those feeds, with the key that ``circle`` gives all members.

``courier`` posts and reads them. Once a day it *greets* on each host's feed with a few of its
pages, and it posts notices only where another's greeting has named a page that it knows. Nothing
names a sender, and members need never run at the same time.
"""
