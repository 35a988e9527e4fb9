"""Readers of the outputs of electronic-structure programs."""
