"""Readers of transition-state guesses: tables, structure files and saddle search logs."""
