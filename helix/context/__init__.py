"""Selects memories for a prompt within a token budget, and renders them marked as data."""
