"""Device-specific execution, independent of any potential."""
