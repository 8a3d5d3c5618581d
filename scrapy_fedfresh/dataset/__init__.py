"""Items known by their keys: their values, their events, and the targets that follow those."""
