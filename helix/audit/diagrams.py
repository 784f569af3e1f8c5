"""Layout of the report's two diagrams: the device timelines and an erasure's cascade."""

import math
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from helix.audit import chains
from helix.audit.erasures import AuditedErasure
from helix.audit.ledger import KeylessLedger
from helix.audit.replay import EnrolledDevice, get_enrolled_devices
from helix.domain.timestamps import to_datetime
from helix.events.event import VERSION_KINDS

TIMELINE_SLOT_COUNT = 72
_MAX_LANE_COUNT = 40
_TICK_COUNT = 5
_MINUTE_MICROSECONDS = 60_000_000
_DAY_MICROSECONDS = 1440 * _MINUTE_MICROSECONDS
_MAX_COLUMN_NODE_COUNT = 6
_MAX_COLUMN_COUNT = 4


@dataclass(frozen=True)
class DeviceLane:
    """One device's timeline.

    `write_histogram` has (slot, write count, height from 0 to 1), and `markers` has (slot, event kind).
    """

    member: EnrolledDevice
    write_count: int
    last_event_time: datetime | None
    membership_slots: tuple[int, int]  # first and last, inclusive
    write_histogram: list[tuple[int, int, float]]
    markers: list[tuple[int, str]]


@dataclass(frozen=True)
class TimelineDiagram:
    """Lanes on one time axis of `slot_count` slots. `ticks` has (fraction of the width, label)."""

    lanes: list[DeviceLane]
    ticks: list[tuple[float, str]]
    slot_count: int = TIMELINE_SLOT_COUNT


def build_timeline_diagram(ledger: KeylessLedger, now: int) -> TimelineDiagram:
    """Lay out one lane for each of the `_MAX_LANE_COUNT` most recently enrolled devices."""
    event_table = ledger.event_table
    if not len(event_table):
        return TimelineDiagram([], [])
    # Implausible timestamps are clamped to the ends of the axis, so that they do not compress it.
    plausible_timestamps = event_table.timestamps[
        ~chains.select_backdated_events(event_table)
        & ~ledger.cut_off_mask
        & (event_table.timestamps < now + _DAY_MICROSECONDS)
    ]
    start = int(plausible_timestamps.min(initial=now))
    duration = max(int(plausible_timestamps.max(initial=0)) - start, _MINUTE_MICROSECONDS)

    def to_slots(timestamps: NDArray[np.int64]) -> NDArray[np.intp]:
        return ((timestamps - start) / duration * TIMELINE_SLOT_COUNT).clip(0, TIMELINE_SLOT_COUNT - 1).astype(np.intp)

    slots, version_mask = to_slots(event_table.timestamps), event_table.select_by_kind(*VERSION_KINDS)
    members = list(get_enrolled_devices(ledger).items())[-_MAX_LANE_COUNT:]
    write_counts = {
        key: np.bincount(
            slots[event_table.select_by_author(key) & version_mask], minlength=TIMELINE_SLOT_COUNT
        ).tolist()
        for key, _ in members
    }
    max_count = max((max(counts) for counts in write_counts.values()), default=0)
    lanes = []
    for key, member in members:
        author_mask = event_table.select_by_author(key)
        revocation_times = [
            event.header.time for event in ledger.members.revocations.values() if event.public.device == key
        ]
        first_slot, last_slot = to_slots(
            np.array([ledger.members.enrolled[key].header.time, min(revocation_times or [start + duration])])
        )
        markers = [
            (slot, kind)
            for kind in ("receipt", "erase", "reveal", "policy")
            for slot in np.unique(slots[author_mask & event_table.select_by_kind(kind) & ~ledger.cut_off_mask]).tolist()
        ]
        lanes.append(
            DeviceLane(
                member,
                write_count=sum(write_counts[key]),
                last_event_time=to_datetime(int(event_table.timestamps[author_mask].max()))
                if author_mask.any()
                else None,
                membership_slots=(int(first_slot), int(max(first_slot, last_slot))),
                # A square-root scale keeps ordinary days visible next to one large import.
                write_histogram=[
                    (slot, count, math.sqrt(count / max_count)) for slot, count in enumerate(write_counts[key]) if count
                ],
                markers=markers + [(int(last_slot), "revoke")] * bool(revocation_times),
            )
        )
    time_format = (
        "%d %b %Y"
        if duration > 5 * _DAY_MICROSECONDS
        else "%d %b, %H:%M"
        if duration > 10 * _MINUTE_MICROSECONDS
        else "%H:%M:%S"
    )
    fractions = [step / (_TICK_COUNT - 1) for step in range(_TICK_COUNT)]
    ticks = [(fraction, f"{to_datetime(start + int(fraction * duration)):{time_format}}") for fraction in fractions]
    return TimelineDiagram(
        lanes, [(fraction, label.lstrip("0") if "b" in time_format else label) for fraction, label in ticks]
    )


@dataclass(frozen=True)
class CascadeNode:
    """One memory or, if `id` is None, the `collapsed_count` remaining memories of its column.

    `status` is "erased", a summary's status, or "summaries" for collapsed summaries.
    """

    column: int
    row: float
    id: str | None
    status: str
    collapsed_count: int = 0


@dataclass(frozen=True)
class CascadeDiagram:
    """A graph with the erased memories in the first column, and each summary to the right of its sources."""

    nodes: list[CascadeNode]
    edges: list[tuple[CascadeNode, CascadeNode]]
    row_count: int


def build_cascade_diagram(erasure: AuditedErasure) -> CascadeDiagram:
    """Lay out the cascade of `erasure` with a bounded number of nodes."""
    columns_by_memory = dict.fromkeys(erasure.erased + erasure.erased_later, 0) | dict.fromkeys(erasure.summaries, 1)
    for _ in range(_MAX_COLUMN_COUNT - 2):
        for source, summary_ids in erasure.cascade.items():
            for summary in filter(erasure.summaries.__contains__, summary_ids):
                columns_by_memory[summary] = min(
                    _MAX_COLUMN_COUNT - 1, max(columns_by_memory[summary], columns_by_memory[source] + 1)
                )
    columns = [
        [memory for memory, memory_column in columns_by_memory.items() if memory_column == column]
        for column in range(_MAX_COLUMN_COUNT)
    ]
    row_count = min(_MAX_COLUMN_NODE_COUNT, max(map(len, columns)))
    nodes_by_memory: dict[str, CascadeNode] = {}
    for column, memories in enumerate(columns):
        # Pending summaries, then memories with derived summaries, are collapsed last. "g" sorts after any hex id.
        memories.sort(
            key=lambda memory: (erasure.summaries.get(memory) != "pending", erasure.cascade.get(memory, ("g",)))
        )
        individual_count = len(memories) if len(memories) <= _MAX_COLUMN_NODE_COUNT else _MAX_COLUMN_NODE_COUNT - 1
        top_row = (row_count - min(len(memories), _MAX_COLUMN_NODE_COUNT)) / 2
        collapsed_node = CascadeNode(
            column,
            top_row + individual_count,
            None,
            "erased" if column == 0 else "summaries",
            len(memories) - individual_count,
        )
        for row, memory in enumerate(memories):
            node = (
                CascadeNode(column, top_row + row, memory, erasure.summaries.get(memory, "erased"))
                if row < individual_count
                else collapsed_node
            )
            nodes_by_memory[memory] = node
    pairs = (
        (nodes_by_memory[source], nodes_by_memory[summary])
        for source, summary_ids in erasure.cascade.items()
        for summary in summary_ids
    )
    edges = [(left, right) for left, right in dict.fromkeys(pairs) if left.column < right.column]
    return CascadeDiagram(list(dict.fromkeys(nodes_by_memory.values())), edges, row_count)
