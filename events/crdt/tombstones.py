"""Merge rules 3, 4 and 6: what a tombstone covers, and which bodies it erases. No I/O.

A tombstone has targets, and an event's body has dependencies. Both are (memory id, part) pairs, where the part is
`WHOLE`, a version id, or the `make_body_target` of an event id. A body is erased as soon as one of its dependencies is
a target. Headers list sources transitively, so this check needs no other event.
"""

from collections.abc import Callable, Iterator, Mapping

from helix.events.event import Event

WHOLE = b""
# Given a memory id, returns its tombstone targets: a mapping from each part to the id of a covering tombstone.
TargetLookup = Callable[[bytes], Mapping[bytes, bytes]]


def make_body_target(event_id: bytes) -> bytes:
    """Return the part that denotes only the body of `event_id`. The version itself survives through its re-mask."""
    return b"r" + event_id


def is_remask(event: Event) -> bool:
    """Return whether `event` provides a new body for an earlier version."""
    return event.header.kind == "redact" and bool(event.header.replaces)


def is_tombstone(event: Event) -> bool:
    """Return whether `event` erases bodies. A re-mask takes effect only once it can be decrypted."""
    return event.header.kind == "erase" or is_remask(event)


def is_token_cleanup(tombstone: Event) -> bool:
    """Return whether `tombstone` only erases the tokens of a completed subject erasure, so is not a new erasure."""
    return tombstone.header.key is None and not get_affected_memories(tombstone)


def get_tombstone_targets(tombstone: Event) -> Iterator[tuple[bytes, bytes]]:
    """Yield the (memory id, part) pairs that `tombstone` covers."""
    header = tombstone.header
    if header.kind == "erase":
        yield from ((memory, WHOLE) for memory in header.memories)
        yield from ((version.memory, version.version) for version in tombstone.public.versions)
    else:
        yield from ((tombstone.memory, make_body_target(replaced_id)) for replaced_id in header.replaces)


def get_body_dependencies(event: Event) -> Iterator[tuple[bytes, bytes]]:
    """Yield the (memory id, part) pairs that the body of `event` depends on. Works for unknown kinds too."""
    header, own_memory = event.header, event.memory
    if header.kind != "erase":
        yield from ((memory, WHOLE) for memory in header.memories)
    yield own_memory, event.id
    yield own_memory, make_body_target(event.id)
    event_is_remask = is_remask(event)
    for source in header.sources:
        yield source.memory, WHOLE
        yield source.memory, source.version
        if not (event_is_remask and source.memory == own_memory):
            yield source.memory, make_body_target(source.remask or source.version)


def find_covering_tombstone(event: Event, get_targets: TargetLookup) -> bytes | None:
    """Return the id of a tombstone that covers the body of `event`, or None if the target lookup has none."""
    header = event.header
    if (
        not get_targets(event.memory)
        and len(header.memories) < 2
        and not any(get_targets(source.memory) for source in header.sources)
    ):
        return None
    for memory, part in get_body_dependencies(event):
        if tombstone := get_targets(memory).get(part):
            return tombstone
    return None


def get_affected_memories(event: Event) -> set[bytes]:
    """Return the ids of the memories whose state `event` can change directly."""
    memory_ids = set(event.header.memories)
    if event.header.kind == "erase":
        memory_ids.update(version.memory for version in event.public.versions if version.memory)
    return memory_ids
