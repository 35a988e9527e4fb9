"""Screening of transition-state guesses: readers, models, training and reports."""
