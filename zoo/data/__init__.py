"""The data pipeline, from files to batches. All values that it returns are in eV and Å."""
