"""The invariants. They read headers and search for canaries, so they are independent of the merge rules under test."""

from helix.events.crypto.encryption import decrypt_body
from helix.events.event import QUARANTINED, RECOMPUTED, VERSION_KINDS, parse_event
from helix.events.store.append import append_events
from helix.sync.packs import decode_pack
from simulator.machines import CANARY_PATTERN


class InvariantViolation(AssertionError):
    pass


def _assert_invariant(condition, message, detail=""):
    if not condition:
        raise InvariantViolation(f"{message} {detail}".strip())


def _get_erased_memory_ids(log):
    return {
        memory_id
        for event in log.get_events_by_kind("erase")
        if log.is_valid(event)
        for memory_id in event.header.memories
    }


def _find_erased_canaries(simulation, erased_ids, text):
    """Return the canaries in `text` that belong to any of the memories `erased_ids`."""
    return [
        canary
        for canary in CANARY_PATTERN.findall(text)
        if not erased_ids.isdisjoint(simulation.canary_owners.get(canary, ()))
    ]


def _get_plaintext(log, event):
    """Return the repr of `event`'s decrypted body, even if its kind is unknown, or "" without a body or its key."""
    key = event.body and log.content_keys.get_key(event.header.key)
    return repr(log.decrypt_body(event) or decrypt_body("ingest", event.body, key)) if key else ""


def check_step(simulation, machine):
    """Check that no memory that `machine` has a tombstone for is visible on it, nor any descendant of one."""
    if erased_ids := _get_erased_memory_ids(machine.log):
        for memory in machine.store.memories():
            _assert_invariant(bytes.fromhex(memory.id) not in erased_ids, "an erased memory is visible", memory.id)
            _assert_invariant(
                not _find_erased_canaries(simulation, erased_ids, memory.text),
                "a descendant of an erased memory is visible",
                memory.id,
            )


def check_equal_digests(machines):
    """Check that `machines` with equal event sets have equal digests, and return the number of distinct sets."""
    digests = {}
    for machine in machines:
        digest = machine.store.digest()
        event_set = frozenset((event.id, event.body is None) for event in machine.log.get_events_after(0, -1))
        _assert_invariant(
            digests.setdefault(event_set, digest) == digest, "equal events produce different digests", machine.name
        )
    return len(digests)


def check_converged_state(simulation):
    """Check every invariant that applies once sync has converged."""
    reference = simulation.machines[0]
    _assert_invariant(
        check_equal_digests(simulation.machines) == 1, "the devices store different events after convergence"
    )
    events = {event.id: event for event in reference.log.get_events_after(0, -1)}
    visible_memories = {bytes.fromhex(memory.id): memory for memory in reference.store.memories()}
    events_by_memory = {}
    for event in events.values():
        if reference.log.is_valid(event):
            events_by_memory.setdefault(event.memory, []).append(event)
    erased_ids = _get_erased_memory_ids(reference.log)
    _check_erased_bodies_removed(simulation, reference.log, erased_ids)
    _check_writes_survive(simulation, reference.log, events, events_by_memory, visible_memories, erased_ids)
    _check_summaries(events_by_memory, visible_memories, erased_ids)
    _check_revoked_devices(simulation, events)
    for machine in simulation.machines:
        texts = {bytes.fromhex(memory.id): memory.text for memory in machine.store.memories()}
        _assert_invariant(
            texts == {memory_id: memory.text for memory_id, memory in visible_memories.items()},
            "the devices return different texts",
        )
    _assert_invariant(
        reference.store.verify().ok or reference.log.get_chain_gaps() or _find_missing_bodies(reference.log, events),
        "verification fails",
    )


def _find_missing_bodies(log, events):
    """Return the ids in `events` whose body is absent but not erased: truncated in transit, then its home was lost."""
    return {
        event_id for event_id, event in events.items() if event.header.key and event.body is None
    } - log.get_erased_event_ids(events)


def _check_erased_bodies_removed(simulation, log, erased_ids):
    """Check that no log, pack or vault contains erased content."""
    erased_version_ids = {
        version.version
        for event in log.get_events_by_kind("erase")
        if log.is_valid(event)
        for version in event.public.versions
    }
    copies = [(machine.name, machine.log.get_events_after(0, -1)) for machine in simulation.machines]
    for cloud in simulation.clouds:
        for name, data in cloud.files.items():
            frames = decode_pack(data).frames if name.endswith(".pack") else ()
            copies.append((name, [parse_event(frame.raw, frame.signature, frame.body) for frame in frames]))
    for location, events in copies:
        for event in events:
            is_erased = (
                event.id in erased_version_ids
                or event.memory in erased_ids
                or _find_erased_canaries(simulation, erased_ids, _get_plaintext(log, event))
            )
            _assert_invariant(event.body is None or not is_erased, "an erased body remains", f"{event} in {location}")
    for machine in simulation.machines:
        vault = machine.store._storage.vault
        originals = " ".join(vault.get_originals(vault.get_first_seen_times()).values())
        _assert_invariant(
            not _find_erased_canaries(simulation, erased_ids, originals),
            "an erased original remains",
            f"in the vault of {machine.name}",
        )


def _get_ancestor_ids(event, events):
    """Return the ids of the events that `event` replaces, transitively."""
    ancestor_ids = set(event.header.replaces)
    for event_id in event.header.replaces:
        ancestor_ids |= _get_ancestor_ids(events[event_id], events) if event_id in events else set()
    return ancestor_ids


def _check_writes_survive(simulation, log, events, events_by_memory, visible_memories, erased_ids):
    """Check that each acknowledged write is still stored, and that no older version is visible instead of it."""
    for write in simulation.writes:
        if not write.must_survive or write.memory_id in erased_ids:
            continue
        _assert_invariant(write.version_id in events, "an acknowledged write is lost", write.canary)
        version, memory_events = events[write.version_id], events_by_memory.get(write.memory_id, [])
        if version.header.kind == "derive":
            continue  # it may have been erased with one of its sources
        forget_events = [
            event for event in log.get_events_by_memory([write.memory_id]) if event.header.kind == "forget"
        ]
        is_forgotten = any(
            write.version_id in _get_ancestor_ids(forget_event, events) or not version.header.replaces
            for forget_event in forget_events
        )
        body_events = [
            event
            for event in log.get_events_by_memory([write.memory_id])
            if event.id == write.version_id or write.version_id in event.header.replaces
        ]
        is_accounted_for = any(
            write.canary in _get_plaintext(log, body_event) for body_event in body_events
        ) or _find_missing_bodies(log, {event.id: event for event in body_events})
        _assert_invariant(
            is_accounted_for or is_forgotten or _has_undecryptable_remask(log, body_events),
            "an acknowledged write is destroyed",
            write.canary,
        )
        is_accepted = log.is_valid(version) and not version.header.flags & QUARANTINED
        if (
            is_accepted
            and not forget_events
            and not any(event.header.kind == "redact" and event.header.replaces for event in memory_events)
        ):
            _assert_invariant(write.memory_id in visible_memories, "an acknowledged write is hidden", write.canary)
            visible_version_id = bytes.fromhex(visible_memories[write.memory_id].version)
            _assert_invariant(
                visible_version_id not in _get_ancestor_ids(version, events), "an edit was reverted", write.canary
            )


def _has_undecryptable_remask(log, body_events):
    """Return whether a re-mask cannot be decrypted, as happens when the only home with its key is lost."""
    return any(event.header.kind == "redact" and event.body and not log.decrypt_body(event) for event in body_events)


def _check_summaries(events_by_memory, visible_memories, erased_ids):
    """Check that a summary is visible while it has visible sources, and derives from their current versions."""
    for memory_id, memory_events in events_by_memory.items():
        versions = [event for event in memory_events if event.header.kind in VERSION_KINDS]
        if not versions or versions[0].header.kind != "derive" or memory_id in erased_ids:
            continue
        if memory_id in visible_memories:
            visible_version = next(event for event in versions if event.id.hex() == visible_memories[memory_id].version)
            visible_sources = {source.hex() for source in visible_version.public.asked if source in visible_memories}
            _assert_invariant(
                set(visible_memories[memory_id].sources) == visible_sources, "a summary is out of date", memory_id.hex()
            )
            for source in visible_version.header.sources:
                is_current = (
                    source.memory in visible_memories
                    and visible_memories[source.memory].version == source.version.hex()
                )
                _assert_invariant(is_current, "a summary is visible although a source is not", memory_id.hex())
        elif not any(event.header.kind == "forget" or event.header.flags & QUARANTINED for event in memory_events):
            authored_versions = [event for event in versions if not event.header.flags & RECOMPUTED]
            has_visible_sources = all(not visible_memories.keys().isdisjoint(event.public.asked) for event in versions)
            _assert_invariant(
                not (authored_versions and has_visible_sources),
                "a summary with visible sources is hidden",
                memory_id.hex(),
            )


def _check_revoked_devices(simulation, events):
    """Check that a revoked device with all `events` cannot decrypt a write whose author knew of the revocation."""
    for machine in simulation.revoked_machines:
        append_events(machine.log, list(events.values()))
        for write in simulation.writes:
            if machine.device_id in write.revoked_device_ids:
                plaintext = "".join(
                    _get_plaintext(machine.log, event) for event in machine.log.get_events([write.version_id])
                )
                _assert_invariant(not plaintext, "a revoked device decrypts a later write", write.canary)
