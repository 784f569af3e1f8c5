"""Merge rules 2 and 5 to 8: the state of a memory as a pure function of the stored events. No I/O, no clock.

Rule 1 is in membership.py and rules 3 and 4 are in tombstones.py. Devices and auditors run this same code. The
specification is the "Merge rules" section of docs/format.md.
"""

from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Protocol

from msgspec import Struct

from helix.events.crdt.tombstones import WHOLE, find_covering_tombstone, is_remask
from helix.events.event import QUARANTINED, RECOMPUTED, USER, VERSION_KINDS, Event, Source

UNDO_WINDOW_SECONDS = 7 * 24 * 3600


class Ledger(Protocol):
    """The read-only view of the stored events that the merge rules need."""

    def get_events(self, memory: bytes) -> Sequence[Event]:
        """Return every event of `memory`, valid or not, in any order."""

    def get_targets(self, memory: bytes) -> Mapping[bytes, bytes]:
        """Return the parts of `memory` that valid tombstones cover, each with a tombstone id. See tombstones.py."""

    def is_valid(self, event: Event) -> bool:
        """Return whether no revocation invalidates `event` (rule 1)."""

    def is_readable(self, event: Event) -> bool:
        """Return whether the body of `event` is present and, on a member device, can be decrypted."""


class Version(Struct, gc=False):
    """A version of a memory, with its resolved status.

    `status` is "active", "replaced", "forgotten", "quarantined", "rejected", "waiting", "cut off", "stale" (a summary
    whose sources have changed) or "erased". `body_events` are the events with a readable, unerased body for this
    version: the version's event and its re-masks. The last one is current.
    """

    event: Event
    status: str
    body_events: list[Event]

    def as_source(self) -> Source:
        """Return the reference to this version and its current body, as a header lists it."""
        body_event_id = self.body_events[-1].id if self.body_events else self.event.id
        return Source(self.event.memory, self.event.id, None if body_event_id == self.event.id else body_event_id)


class ActiveForget(Struct, gc=False):
    """A forget that no event replaces, and the versions that it hides. It expires only if `is_final` is set."""

    event: Event
    hidden_versions: list[Version]
    is_final: bool


class MemoryState(Struct, gc=False):
    """The resolved state of one memory.

    `status` takes the same values as `Version.status`. `versions` is in causal order, and the other lists are in (time,
    id) order.
    """

    memory: bytes
    status: str = "waiting"
    visible_version: Version | None = None
    versions: list[Version] = []
    heads: list[Version] = []  # effective versions that are neither replaced nor hidden, including erased ones
    concurrent_versions: list[Version] = []  # live heads besides the visible one; a conflict if their content differs
    forgets: list[ActiveForget] = []
    pins: list[Event] = []  # the pin events that no other pin replaces
    derivation_event: Event | None = None  # for a summary, the version whose `asked` a recomputation starts from

    @property
    def pinned(self) -> bool:
        return bool(self.pins) and self.pins[-1].public.pinned is True

    def get_versions_by_status(self, *statuses: str) -> list[Version]:
        """Return the versions whose status is in `statuses`."""
        return [version for version in self.versions if version.status in statuses]

    def compute_fingerprint(self) -> bytes:
        """Return this memory's contribution to the state digest. It requires no key."""
        parts = [self.status.encode(), b"\1" if self.pinned else b"\0"]
        for version in [self.visible_version, *self.concurrent_versions] if self.visible_version else []:
            parts += version.event.id, version.body_events[-1].id
        return sha256(b"".join(parts)).digest()[:16]


class StateResolver:
    """Resolves and caches memory states. The ledger must not change while the resolver is in use."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._states: dict[bytes, MemoryState] = {}

    def get_state(self, memory: bytes) -> MemoryState:
        """Return the state of `memory`, resolving it on first use."""
        if memory not in self._states:
            self._states[memory] = MemoryState(memory)  # breaks cycles: a summary that is its own source is not visible
            state = self._states[memory] = self._resolve_state(memory)
            if len(state.versions) > 1:
                state.versions = _sort_causally(state.versions, self.ledger.get_events(memory))
        return self._states[memory]

    def _resolve_state(self, memory: bytes) -> MemoryState:
        events = sorted(self.ledger.get_events(memory), key=lambda event: event.sort_key)
        valid_events = [event for event in events if self.ledger.is_valid(event)]
        verdicts = _collect_verdicts(valid_events)
        versions = [
            self._resolve_version(event, valid_events, verdicts)
            for event in events
            if event.header.kind in VERSION_KINDS
        ]
        state = MemoryState(memory, versions=versions)
        if WHOLE in self.ledger.get_targets(memory):
            state.status = "erased"
            return state

        # A version that is cut off, waiting, quarantined or rejected replaces nothing. An erased one still does.
        effective_versions = [
            version
            for version in versions
            if version.status == "active"
            or (version.status == "erased" and self._is_effective(version.event, verdicts))
        ]
        forgets = [event for event in valid_events if event.header.kind == "forget" and verdicts.get(event.id, True)]
        replaced_ids: set[bytes] = set()
        hidden_ids: set[bytes] = set()
        if len(versions) > 1 or forgets:
            replaced_ids, hidden_ids = _apply_replacements(state, events, effective_versions, forgets, verdicts)
        state.heads = [version for version in effective_versions if version.event.id not in replaced_ids]
        state.pins = find_unreplaced_events([event for event in valid_events if event.header.kind == "pin"])
        if any(version.event.header.kind == "derive" for version in versions):
            state.derivation_event = self._find_derivation_event(state, effective_versions, hidden_ids)

        live_heads = [head for head in state.heads if head.body_events and self._has_visible_sources(head.event)]
        for head in state.heads:
            if head.body_events and head not in live_heads:
                head.status = "stale"
        if live_heads:
            state.status, state.visible_version, state.concurrent_versions = "active", live_heads[-1], live_heads[:-1]
        else:
            state.status = _get_hidden_status(state)
        return state

    def _resolve_version(self, event: Event, valid_events: list[Event], verdicts: Mapping[bytes, bool]) -> Version:
        """Return the `Version` for `event`, with its status before replacements and forgets are applied."""
        ledger = self.ledger
        remasks = [other for other in valid_events if is_remask(other) and other.header.sources[0].version == event.id]
        unerased_events = [
            candidate for candidate in (event, *remasks) if not find_covering_tombstone(candidate, ledger.get_targets)
        ]
        body_events = [candidate for candidate in unerased_events if ledger.is_readable(candidate)]
        if not unerased_events:
            status = "erased"
        elif not ledger.is_valid(event):
            status = "cut off"
        elif verdicts.get(event.id) is False:
            status = "rejected"
        elif not body_events or not all(map(self._contains_source, event.header.sources)):
            status = "waiting"
        else:
            status = "active" if self._is_effective(event, verdicts) else "quarantined"
        return Version(event, status, body_events)

    def _is_effective(self, event: Event, verdicts: Mapping[bytes, bool]) -> bool:
        """Return whether `event` is valid, not rejected, and either approved or not quarantined."""
        return self.ledger.is_valid(event) and verdicts.get(event.id, not event.header.flags & QUARANTINED)

    def _contains_source(self, source: Source) -> bool:
        """Return whether the ledger contains the version and the re-mask that `source` refers to."""
        stored_ids = {event.id for event in self.ledger.get_events(source.memory)}
        return source.version in stored_ids and (source.remask is None or source.remask in stored_ids)

    def get_visible_version(self, memory: bytes) -> Source | None:
        """Return a reference to the visible version of `memory`, or None if it has none."""
        version = self.get_state(memory).visible_version
        return version.as_source() if version else None

    def _has_visible_sources(self, event: Event) -> bool:
        # Sources are listed deepest first, so a long chain of summaries resolves without deep recursion.
        return all(self.get_visible_version(source.memory) == source for source in event.header.sources)

    def _find_derivation_event(
        self, state: MemoryState, effective_versions: list[Version], hidden_ids: set[bytes]
    ) -> Event | None:
        """Return the `derive` event to recompute the summary from, or None if it is no longer maintained.

        Maintenance ends when every version is forgotten, or was erased individually when its forget expired.
        """
        targets = self.ledger.get_targets(state.memory)
        waiting_versions = state.get_versions_by_status("waiting")
        if all(
            version.event.id in hidden_ids or version.event.id in targets
            for version in effective_versions + waiting_versions
        ):
            return None
        derive_events = [
            version.event for version in state.heads or waiting_versions if version.event.header.kind == "derive"
        ]
        return derive_events[-1] if derive_events else None

    def is_outdated(self, state: MemoryState) -> bool:
        """Return whether a summary needs recomputing: its sources are not the visible versions of those in `asked`."""
        if state.derivation_event is None:
            return False
        event = state.visible_version.event if state.visible_version else state.derivation_event
        if event.header.kind != "derive":
            return False
        requested_ids = set(event.public.asked)
        visible_sources = {source for source in map(self.get_visible_version, requested_ids) if source}
        consumed_sources = {source for source in event.header.sources if source.memory in requested_ids}
        return bool(visible_sources) and (state.visible_version is None or visible_sources != consumed_sources)


def _collect_verdicts(valid_events: Iterable[Event]) -> dict[bytes, bool]:
    """Return whether each reviewed event is approved, by event id. A rejection overrides any approval."""
    verdicts: dict[bytes, bool] = {}
    for event in valid_events:
        if event.header.kind == "review":
            reviewed_id = event.header.sources[0].version
            verdicts[reviewed_id] = verdicts.get(reviewed_id, True) and event.public.approved
    return verdicts


def _apply_replacements(
    state: MemoryState,
    events: list[Event],
    effective_versions: list[Version],
    forgets: list[Event],
    verdicts: Mapping[bytes, bool],
) -> tuple[set[bytes], set[bytes]]:
    """Mark the replaced and forgotten versions in `state` and fill `state.forgets`. Return (replaced, hidden) ids."""
    events_by_id = {event.id: event for event in events}
    first_version_ids = {version.event.id for version in state.versions if not version.event.header.replaces}
    hidden_ids_by_forget = {
        forget.id: _find_hidden_versions(forget, state.versions, first_version_ids, events_by_id) for forget in forgets
    }
    hidden_ids = {version_id for version_ids in hidden_ids_by_forget.values() for version_id in version_ids}

    # Any replacement also replaces every first version (empty `replaces`): they are duplicate imports of one item.
    replacing_events = [version.event for version in effective_versions if version.event.header.replaces]
    replaced_ids = (
        _find_ancestors(replacing_events + forgets, events_by_id)
        | hidden_ids
        | (first_version_ids if replacing_events else set())
    )
    active_forgets = [forget for forget in forgets if forget.id not in replaced_ids]
    for forget in active_forgets:
        is_final = bool(forget.header.flags & USER) or forget.public.retention or forget.id in verdicts
        hidden_versions = [version for version in state.versions if version.event.id in hidden_ids_by_forget[forget.id]]
        state.forgets.append(ActiveForget(forget, hidden_versions, is_final))

    forgotten_ids = {version_id for forget in active_forgets for version_id in hidden_ids_by_forget[forget.id]}
    for version in state.versions:
        if version.event.id in replaced_ids and version.status in ("active", "quarantined", "waiting", "cut off"):
            was_active = version.status == "active"
            version.status = "forgotten" if was_active and version.event.id in forgotten_ids else "replaced"
    return replaced_ids, hidden_ids


def _find_hidden_versions(
    forget: Event, versions: list[Version], first_version_ids: set[bytes], events_by_id: Mapping[bytes, Event]
) -> set[bytes]:
    """Return the ids that `forget` hides: its ancestors, duplicate imports, and recomputations of those.

    A concurrent edit is not hidden, and neither is a recomputation that descends from one.
    """
    hidden_ids = _find_ancestors([forget], events_by_id) | first_version_ids
    concurrent_edit_ids = {
        version.event.id
        for version in versions
        if version.event.id not in hidden_ids and not version.event.header.flags & RECOMPUTED
    }
    return hidden_ids | {
        version.event.id
        for version in versions
        if version.event.header.flags & RECOMPUTED
        and not (concurrent_edit_ids and concurrent_edit_ids & _find_ancestors([version.event], events_by_id))
    }


def _find_ancestors(events: Iterable[Event], events_by_id: Mapping[bytes, Event]) -> set[bytes]:
    """Return the ids that `events` replace, directly or transitively through `events_by_id`."""
    ancestor_ids: set[bytes] = set()
    pending_ids = [parent_id for event in events for parent_id in event.header.replaces]
    while pending_ids:
        if (event_id := pending_ids.pop()) not in ancestor_ids:
            ancestor_ids.add(event_id)
            if event_id in events_by_id:
                pending_ids += events_by_id[event_id].header.replaces
    return ancestor_ids


def _sort_causally(versions: list[Version], events: Sequence[Event]) -> list[Version]:
    """Return `versions` in topological order of `replaces`, regardless of timestamps, and otherwise in time order."""
    unvisited = {event.id: event for event in events}
    ranks: dict[bytes, int] = {}
    # First versions come first, because every later version replaces all of them.
    stack = sorted(
        (version.event for version in versions), key=lambda event: (bool(event.header.replaces), event.sort_key)
    )
    stack.reverse()
    while stack:
        event = stack[-1]
        if unvisited.pop(event.id, None):
            parents = (unvisited[parent] for parent in event.header.replaces if parent in unvisited)
            stack += sorted(parents, key=lambda parent: parent.sort_key, reverse=True)
        else:
            ranks.setdefault(stack.pop().id, len(ranks))
    return sorted(versions, key=lambda version: ranks[version.event.id])


def _get_hidden_status(state: MemoryState) -> str:
    """Return the status of a memory that has no visible version."""
    statuses = {version.status for version in state.versions}
    if "quarantined" in statuses:
        return "quarantined"
    if state.derivation_event and state.heads:
        return "stale"
    if "waiting" in statuses or not statuses:
        return "waiting"
    if any(version.status != "erased" for forget in state.forgets for version in forget.hidden_versions):
        return "forgotten"
    return next((status for status in ("rejected", "cut off") if status in statuses), "erased")


def find_unreplaced_events(events: Sequence[Event]) -> list[Event]:
    """Return the `events` that none of the others replaces, such as the current pins or policies."""
    replaced_ids = {parent_id for event in events for parent_id in event.header.replaces}
    return [event for event in events if event.id not in replaced_ids]


def compute_state_digest(fingerprints: Iterable[tuple[bytes, bytes]], policies: Iterable[Event]) -> str:
    """Return the hash of a store's logical state. `fingerprints` are (memory id, fingerprint) pairs in id order."""
    digest = sha256(b"helix-digest\0")
    for memory, fingerprint in fingerprints:
        digest.update(memory + fingerprint)
    for policy_id in sorted(event.id for event in policies):
        digest.update(policy_id)
    return digest.hexdigest()
