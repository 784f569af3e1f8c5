"""Value types and their validation."""
