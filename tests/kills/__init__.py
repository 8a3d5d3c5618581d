"""Kills real crawls at random moments while a shop changes, and checks every copy of its items.

python -m tests.kills --kills 200
python -m tests.kills --kills 10 --seed 3 --keep /tmp/trial
"""
