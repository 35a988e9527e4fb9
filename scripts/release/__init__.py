"""Generators of the shipped models and of the stored test checkpoints."""
