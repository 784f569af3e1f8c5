"""Search, ranking and embedding."""
