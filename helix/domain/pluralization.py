"""Pluralization of counts in messages and reports."""


def format_count(count: int, singular: str, plural: str = "") -> str:
    """Return `count` with its noun, as in "1 memory" or "2 memories". `plural` defaults to `singular` plus "s"."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"
