"""Writes that a caller requests: remember, edit, pin, forget, restore, review and policy changes."""
