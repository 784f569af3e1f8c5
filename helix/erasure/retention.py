"""Memory expiry: a ttl or retention period forgets a memory, and the end of the undo window erases it."""

from collections.abc import Iterable
from itertools import batched

from helix.events.event import ErasePayload, ForgetPayload, Source
from helix.events.store.clock import is_sample_outdated, read_steady_clock, refresh_sample
from helix.events.store.writer import EventWriter
from helix.memories.writer import MAX_EVENT_ID_COUNT, write_forget
from helix.projections.memories import ReadFilter
from helix.projections.reader import get_current_version
from helix.storage.storage import Storage
from helix.storage.workspace import Workspace

_FORGET_BATCH_SIZE = 2000


def find_overdue_memories(workspace: Workspace) -> list[bytes]:
    """Return the ids whose ttl or retention period has ended. A summary has neither: it expires with its sources."""
    storage = workspace.storage
    now = storage.environment.clock()
    with storage.read_transaction() as reader:
        overdue_ids = storage.index.states.get_ids_with_due_task("ttl", now)
        if not (policy := workspace.policy).retention:
            return overdue_ids
        for scope, memory_type in list(storage.index.memories.iter_scopes_and_types()):
            if (retention_seconds := policy.keep_for(scope, memory_type)) is not None:
                read_filter = ReadFilter(scopes=(scope,), groups=None, type=memory_type)
                overdue_ids += storage.index.memories.get_ids_written_until(
                    read_filter, int((now - retention_seconds) * 1e6)
                )
        # Quarantined memories are not in the `memories` table, but retention applies to them too.
        for state in map(reader.get_state, storage.index.states.get_ids_with_due_task("review")):
            if state.status == "quarantined" and (version := get_current_version(state)):
                content = reader.get_content(version)
                retention_seconds = policy.keep_for(content.scope, content.type)
                if retention_seconds is not None and version.event.header.time / 1e6 + retention_seconds <= now:
                    overdue_ids.append(state.memory)
        return list(dict.fromkeys(overdue_ids))


def forget_overdue_memories(workspace: Workspace) -> None:
    """Forget the memories whose ttl or retention period has ended."""
    while find_overdue_memories(workspace):
        with workspace.storage.write_transaction() as (writer, reader):
            for memory in find_overdue_memories(workspace)[:_FORGET_BATCH_SIZE]:
                write_forget(writer, reader.get_state(memory), ForgetPayload(retention=True))


def is_expiry_due(storage: Storage) -> bool:
    """Return whether `expire_forgets` has work: an undo window has ended, or one is open and needs a clock sample."""
    with storage.read_transaction():
        first_expiry = storage.index.states.get_first_due_time("expiry")
        return first_expiry is not None and (
            is_sample_outdated(storage.log) or read_steady_clock(storage.log) >= first_expiry
        )


def expire_forgets(storage: Storage) -> None:
    """Erase the versions hidden by each forget whose undo window has ended on this device."""
    if is_expiry_due(storage):
        refresh_sample(storage.log)
    if not is_expiry_due(storage):
        return
    now = read_steady_clock(storage.log)
    with storage.write_transaction() as (writer, reader):
        versions = {
            Source(memory, version.event.id): None
            for memory in storage.index.states.get_ids_with_due_task("expiry", now)
            for forget in reader.get_state(memory).forgets
            if (expiry_time := reader.get_expiry_time(forget)) is not None and expiry_time <= now
            for version in forget.hidden_versions
            if version.event.id not in reader.snapshot.get_targets(memory)
        }
        write_version_tombstones(writer, versions)


def write_version_tombstones(writer: EventWriter, versions: Iterable[Source]) -> None:
    """Write tombstones that cover only `versions`, not their whole memories."""
    for batch in batched(versions, MAX_EVENT_ID_COUNT, strict=False):
        writer.add_event("erase", public=ErasePayload(batch))
