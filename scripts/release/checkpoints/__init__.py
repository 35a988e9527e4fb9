"""Training of the shipped models, and generation of their model cards."""
