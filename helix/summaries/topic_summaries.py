"""Finds the summary of each topic, and withdraws duplicates.

A summary's id is not derived from its topic, or an erased name could be tested against it. Devices that start a topic's
summary from different memories therefore create two, and every device that stores both withdraws the same one.
"""

from helix.events.crdt.merge import MemoryState
from helix.events.crdt.tombstones import WHOLE
from helix.events.event import ForgetPayload
from helix.memories.writer import write_forget
from helix.projections.reader import CALLER_AUTHORED_METHODS, MemoryReader
from helix.storage.storage import Storage
from helix.summaries.topics import ScopedTopic, find_scoped_topic

_SEEN_POSITION_KEY = "summaries.seen"


def reconcile_topics(storage: Storage) -> dict[ScopedTopic, bytes]:
    """Withdraw duplicate summaries and those whose topic is gone. Return the retained summary id of each topic."""
    with storage.read_transaction() as reader:
        retained_ids, redundant_states = _classify_topic_summaries(reader)
    if redundant_states:
        with storage.write_transaction() as (writer, reader):
            retained_ids, redundant_states = _classify_topic_summaries(reader)
            for state in redundant_states:
                write_forget(writer, state, ForgetPayload(retention=True))
    return retained_ids


def reconcile_new_topics(storage: Storage) -> None:
    """Run `reconcile_topics` if a topic summary was created since the last call."""
    log = storage.log
    position = log.get_end_position().position
    derive_events = log.get_events_by_kind("derive", after=log.get_local_value(_SEEN_POSITION_KEY) or 0)
    if any(event.public.marks and not event.header.replaces for event in derive_events):
        reconcile_topics(storage)
    if derive_events:
        log.set_local_value(_SEEN_POSITION_KEY, position)


def is_removed(reader: MemoryReader, state: MemoryState) -> bool:
    """Return whether the summary was forgotten or erased."""
    return bool(state.forgets) or WHOLE in reader.snapshot.get_targets(state.memory)


def is_caller_authored(state: MemoryState) -> bool:
    """Return whether a caller wrote the visible version or a concurrent one."""
    return any(
        head.event.public.method in CALLER_AUTHORED_METHODS
        for head in (state.visible_version, *state.concurrent_versions)
        if head
    )


def _classify_topic_summaries(reader: MemoryReader) -> tuple[dict[ScopedTopic, bytes], list[MemoryState]]:
    """Return the id of the summary to retain for each topic, and the summaries to withdraw."""
    states_by_topic: dict[ScopedTopic | None, list[MemoryState]] = {}
    for state in map(reader.get_state, reader.log.get_summary_ids()):
        is_withdrawn = (
            not state.visible_version
            and state.forgets
            and all(forget.event.public.retention for forget in state.forgets)
        )
        derive_events = (version.event for version in state.versions if version.event.header.kind == "derive")
        if not is_withdrawn and any(event.public.marks for event in derive_events):
            states_by_topic.setdefault(find_scoped_topic(reader, state), []).append(state)

    def get_sort_key(state: MemoryState) -> tuple[bool, bool, bool, bytes]:
        """Sort first the summary that a person removed, pinned or edited: that action applies to the whole topic."""
        is_curated = state.pinned or is_caller_authored(state)
        return not is_removed(reader, state), not is_curated, not state.visible_version, state.memory

    retained_ids = {topic: min(states, key=get_sort_key).memory for topic, states in states_by_topic.items() if topic}
    other_states = (
        state
        for topic, states in states_by_topic.items()
        for state in states
        if not topic or state.memory != retained_ids[topic]
    )
    return retained_ids, [
        state
        for state in other_states
        if state.visible_version
        and not (state.pinned or state.forgets or is_caller_authored(state) or state.get_versions_by_status("waiting"))
    ]
