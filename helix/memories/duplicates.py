"""Duplicates: memories with the same text, scope and audience, which two devices wrote before they synced.

They stay separate in the log. A search returns one of them, and removing one by id also removes the others.
"""

from collections.abc import Iterable

from helix.events.crdt.merge import MemoryState
from helix.projections.reader import MemoryReader, get_latest_version
from helix.projections.states import compute_duplicate_key
from helix.storage.storage import Storage


def find_duplicates(storage: Storage, reader: MemoryReader, states: Iterable[MemoryState]) -> list[MemoryState]:
    """Return the duplicates of `states`. They have the same scope and audience, so they need no access check.

    A hidden memory's visible duplicates are omitted: its text may have been remembered again on purpose.
    """
    states_by_id = {state.memory: state for state in states}
    duplicates: dict[bytes, MemoryState] = {}
    for state in states_by_id.values():
        if (version := get_latest_version(state)) is None or version.event.header.kind != "ingest":
            continue
        if (key := compute_duplicate_key(reader.get_content(version))) is not None:
            for memory_id in storage.index.states.get_ids_by_duplicate_key(key):
                if memory_id not in states_by_id:
                    duplicate = reader.get_state(memory_id)
                    if state.visible_version or not duplicate.visible_version:
                        duplicates[duplicate.memory] = duplicate
    return list(duplicates.values())
