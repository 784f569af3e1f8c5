"""Analysis of each author's hash chain: heads, forks, prefixes and backdated events."""

import numpy as np

from helix.audit.event_table import BooleanMask, EventTable, IndexArray

# Upper bound on the clock skew between correctly configured devices.
CLOCK_TOLERANCE_MICROSECONDS = 5 * 60 * 1_000_000


def select_chained_events(event_table: EventTable) -> BooleanMask:
    """Select the events whose `prev` is present, has the same author, and has the preceding sequence number."""
    parent_indices = event_table.parent_indices
    return np.asarray(
        (parent_indices >= 0)
        & (event_table.author_indices[parent_indices] == event_table.author_indices)
        & (event_table.sequence_numbers[parent_indices] + 1 == event_table.sequence_numbers)
    )


def _count_successors(event_table: EventTable) -> IndexArray:
    return np.bincount(event_table.parent_indices[select_chained_events(event_table)], minlength=len(event_table))


def find_heads(event_table: EventTable) -> IndexArray:
    """Return the indices of the events that have no successor."""
    return np.flatnonzero(_count_successors(event_table) == 0)


def find_forks(event_table: EventTable) -> list[tuple[int, int, bool]]:
    """Return (event index, branch count, is_parent) for each fork.

    If `is_parent`, the branches follow that event. Otherwise the chain has several roots, and the event is one of them.
    """
    successor_counts = _count_successors(event_table)
    forks = [(index, int(successor_counts[index]), True) for index in np.flatnonzero(successor_counts > 1).tolist()]
    root_indices = np.flatnonzero(event_table.sequence_numbers == 0)
    _, first_positions, root_counts = np.unique(
        event_table.author_indices[root_indices], return_index=True, return_counts=True
    )
    return forks + [
        (int(root_indices[position]), int(count), False)
        for position, count in zip(first_positions, root_counts, strict=True)
        if count > 1
    ]


def select_chain_prefixes(event_table: EventTable, end_indices: IndexArray) -> BooleanMask:
    """Select the events at `end_indices` and all their predecessors."""
    parent_indices = np.where(select_chained_events(event_table), event_table.parent_indices, -1).tolist()
    visited = bytearray(len(event_table))
    for index in end_indices.tolist():
        while index >= 0 and not visited[index]:
            visited[index] = True
            index = parent_indices[index]
    return np.frombuffer(visited, bool)


def select_backdated_events(event_table: EventTable) -> BooleanMask:
    """Select the events that predate a predecessor or referenced event by more than `CLOCK_TOLERANCE_MICROSECONDS`."""
    latest_timestamps = event_table.timestamps.copy()
    is_resolved = event_table.link_target_indices >= 0
    np.maximum.at(
        latest_timestamps,
        event_table.link_source_indices[is_resolved],
        event_table.timestamps[event_table.link_target_indices[is_resolved]],
    )
    # Pointer jumping: each iteration doubles the number of predecessors included in the maximum.
    ancestor_indices = np.where(
        select_chained_events(event_table), event_table.parent_indices, np.arange(len(event_table))
    )
    for _ in range(len(event_table).bit_length()):
        latest_timestamps, ancestor_indices = (
            np.maximum(latest_timestamps, latest_timestamps[ancestor_indices]),
            ancestor_indices[ancestor_indices],
        )
    return np.asarray(latest_timestamps - event_table.timestamps > CLOCK_TOLERANCE_MICROSECONDS)
