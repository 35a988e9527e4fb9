"""Adapters from a potential to simulation engines."""
