"""Permanent deletion of memories: tombstones, retention and the scrub."""
