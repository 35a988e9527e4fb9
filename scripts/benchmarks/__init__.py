"""Benchmarks of zoo against MACE, NequIP and E3x. See `python -m scripts.benchmarks --help`."""
