"""Files, typed options, threads and optional dependencies."""
