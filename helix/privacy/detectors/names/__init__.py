"""Detection of personal names."""
