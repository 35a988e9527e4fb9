"""Terminal output and HTML reports of runs."""
