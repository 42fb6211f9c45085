"""One fit. It is handed an algorithm's parts, and never sees the algorithm."""
