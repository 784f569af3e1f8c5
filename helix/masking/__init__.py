"""Masking that depends on a store: placeholders, guards and the outbound gate."""
