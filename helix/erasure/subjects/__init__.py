"""Data subject requests: finding and erasing every memory that mentions one person."""
