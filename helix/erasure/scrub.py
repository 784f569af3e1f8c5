"""The second durable step of an erasure: scrub this device's files, and only then sign the receipt."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import batched

from helix.events.event import Event, Receipt
from helix.events.store.database import delete_database
from helix.events.store.deletion import (
    get_pending_scrub_generation,
    get_tombstones_by_stage,
    mark_scrub_completed,
    set_tombstone_stage,
)
from helix.memories.writer import MAX_EVENT_ID_COUNT
from helix.storage.storage import Storage

# The keyword index rebuild and the WAL frame headers need disk space beyond a copy of each database.
_SPACE_FACTOR = 1.25
_SPACE_MARGIN_BYTES = 1 << 20


def scrub_databases(storage: Storage) -> bool:
    """Remove erased data from every page of both databases. Return False if the scrub is still pending.

    The request is durable, so after a crash or a False result the next open, write or sync retries it.
    """
    log, index = storage.log, storage.index
    if get_pending_scrub_generation(log) is None:
        return True
    if _find_scrub_blocker(storage):
        return False
    with storage.lock, storage.home.acquire_lock("scrub"):
        if index.db.in_memory:
            index.reopen_database()
        with storage.write_transaction():
            if (scrub_generation := get_pending_scrub_generation(log)) is None:
                return True
            vault_placeholders = storage.vault.get_first_seen_times().keys()
            referenced_placeholders = index.originals.filter_stored_placeholders(vault_placeholders)
            storage.vault.delete_originals(vault_placeholders - referenced_placeholders)
        delete_database(storage.home.damaged_log_file)  # a corrupt database cannot be scrubbed
        index.scrub_projections()
        if index.db.in_memory:  # index.db on disk still contains the erased rows
            return False
        with ThreadPoolExecutor(1) as pool:
            log_compaction = pool.submit(log.db.compact_file)
            if not (index.db.compact_file() & log_compaction.result()):
                return False
        mark_scrub_completed(log, scrub_generation)
        return True


def describe_pending_scrub(storage: Storage) -> str | None:
    """Return a warning that says what the pending scrub needs, or None if no scrub is pending."""
    if get_pending_scrub_generation(storage.log) is None:
        return None
    reason = _find_scrub_blocker(storage) or (
        f"the next command retries it, and needs {_estimate_scrub_bytes(storage) / 1e6:,.1f} MB of disk space "
        "and no long read in another process"
    )
    return f"An erasure is applied, but the scrub of this device's files is pending: {reason}."


def _estimate_scrub_bytes(storage: Storage) -> int:
    """Return the free disk space that a scrub needs."""
    used_bytes = storage.log.db.get_used_bytes() + storage.index.db.get_used_bytes()
    return int(used_bytes * _SPACE_FACTOR) + _SPACE_MARGIN_BYTES


def _find_scrub_blocker(storage: Storage) -> str | None:
    """Return why a scrub would fail, or None. Attempting it regardless would fill the disk on every command."""
    required_bytes, disk = _estimate_scrub_bytes(storage), shutil.disk_usage(storage.home.path)
    if disk.total and disk.free < required_bytes:  # some FUSE file systems report no size
        return (
            f"it needs {required_bytes / 1e6:,.1f} MB free on the disk of {storage.home.path}, "
            f"which has {disk.free / 1e6:,.1f} MB; free some space and run any command"
        )
    return storage.log.db.read_only_cause


def sign_receipts(storage: Storage, tombstones: list[Event]) -> None:
    """Write receipts for the applied `tombstones` and mark them settled.

    Do nothing while a scrub is pending, because it may have been requested for one of them.
    """
    log = storage.log
    if not tombstones:
        return
    with storage.write_transaction() as (writer, _):
        if get_pending_scrub_generation(log) is not None:
            return
        applied_ids = {tombstone.id for tombstone in get_tombstones_by_stage(log, "applied")}
        applied_tombstones = [tombstone for tombstone in tombstones if tombstone.id in applied_ids]
        unconfirmed_ids = [
            tombstone.id
            for tombstone in applied_tombstones
            if log.keys.id not in log.get_confirming_devices(tombstone.id)
        ]
        if not storage.is_revoked:
            for batch in batched(unconfirmed_ids, MAX_EVENT_ID_COUNT, strict=False):
                writer.add_event("receipt", public=Receipt(batch))
        set_tombstone_stage(log, applied_tombstones, "settled")
