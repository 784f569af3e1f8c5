"""Replication of a store across devices: syncing, joining, revocation, status and exports."""
