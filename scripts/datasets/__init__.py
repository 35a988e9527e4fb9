"""Generators of the bundled datasets."""
