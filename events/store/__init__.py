"""log.db: the encrypted, append-only event log of one device."""
