"""Change rates from a crawl's own observations: evidence, rhythm, bursts and trust in hints.

A page has few revisits to go by, so most estimates start from a larger group's, and move away from
it as evidence comes in. Old evidence fades. ``evidence.Groups`` holds the running sums.

- How often does it change? ``evidence`` shrinks a page's rate towards its section's and its host's.
  ``stated_dates`` ranks a host's pages by the dates that they state.
- How much has happened since its fetch? ``activity`` keeps a clock for each host, which runs fast
  in the busy hours of its ``rhythm`` and in the bursts that other pages have shown.
- Is it still there? ``lifetimes`` knows how long a host's pages last.
- What do hints say? ``trust`` measures each by its *precision*, the share of its calls that are
  right, and its *coverage*, the share of changes that it tells of. ``precision`` has the rule that
  all of them share. ``cues`` applies it to the parts of cards, and ``notices`` to what other
  members say. ``shown_fields`` gives a kind of card the coverage that it starts with.
- When is a list worth reading? ``list_news`` knows how often each has something new.
"""
