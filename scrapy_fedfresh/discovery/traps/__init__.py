"""Crawler traps: calendars, session ids and endless parameters."""
