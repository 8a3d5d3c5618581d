"""Which pages belong in the crawl, and how much each matters.

The model says when a page changes. This package says whether anyone should care, by four questions:

- Does this part of the site ever end? ``traps`` learns which URLs lead to nothing new, and which
  differ only in a session id.
- Is it what the user wants? ``topic`` scores pages and links, and ``genetic`` evolves the way in
  which a link's clues are weighed.
- Do other pages point to it? ``link_graph`` works out PageRank and HITS.
- Is it another page's twin? ``duplicates`` finds pages that change together, and has one of them
  revisited for all.

Traps and topics are judged on the event loop, where the responses are, and before a link becomes a
page. Ranks and duplicates are the coordinator's. What they find of a page ends up in its row, from
which ``frontier.importance`` orders the new pages and weighs the revisits.

All of it is guesswork, so memory is bounded (``recent``), and what is forgotten is learned again.
"""
