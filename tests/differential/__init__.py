"""Crawls seeded random shops for several days, with and without the add-on, and compares.

python -m tests.differential --seeds 0:500 --jobs 2
python -m tests.differential --seeds 0:500 --drop broken
python -m tests.differential --seeds 0:500 --add broken
python -m tests.differential --seed 17 --explain
python -m tests.differential --seed 17 --explain --drop tracking,faults
python -m tests.differential --seeds 0:50 --add redis,shards,workers --drop snapshot
"""
