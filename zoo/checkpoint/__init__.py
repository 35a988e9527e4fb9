"""The checkpoint format of `docs/checkpoints.md`. Loading never executes code from a file."""
