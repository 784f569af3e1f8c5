"""Derivation and recomputation of summaries."""
