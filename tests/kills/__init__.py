"""Kills real crawls at random moments while a shop changes, and checks every copy of its items.

Each trial then breaks the shop, and kills more crawls while that is held and once it is approved.

python -m tests.kills --kills 200
python -m tests.kills --kills 10 --seed 3 --keep /tmp/trial
"""
