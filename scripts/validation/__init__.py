"""Validation runs that are too slow for the tests.

docs/validation.md and docs/benchmarks.md have their results.
"""
