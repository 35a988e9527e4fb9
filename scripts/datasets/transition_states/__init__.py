"""Generation of the bundled transition-state table."""
