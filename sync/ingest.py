"""Ingestion of untrusted packs: parse their frames, verify them, and append the admissible events to the log."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from helix.events.crdt.tombstones import find_covering_tombstone
from helix.events.errors import InvalidEvent, UpgradeNeeded
from helix.events.event import MEMBERSHIP_KINDS, Event, check_signature, has_matching_body, parse_event
from helix.events.store.append import append_events
from helix.events.store.log import EventLog, LogSnapshot
from helix.sync.packs import Frame, decode_pack
from helix.sync.state import BODY_ABSENT, BODY_CORRUPT, BODY_INTACT

# The size at which a batch is committed. Each batch is one durable transaction, which blocks other writers.
MAX_BATCH_EVENT_COUNT = 8192
MAX_BATCH_BYTES = 32 << 20
_MIN_EVENTS_PER_THREAD = 256
_ENCODED_MEMBERSHIP_KINDS = [kind.encode() for kind in sorted(MEMBERSHIP_KINDS)]


@dataclass
class PackIngestResult:
    """The outcome of ingesting one pack's frames."""

    # Each event's log position -> the state of its body in the pack.
    body_states: dict[int, int] = field(default_factory=dict)
    # Events that the log cannot accept yet (unknown author or newer format), with erased bodies removed.
    pending_frames: list[Frame] = field(default_factory=list)
    has_newer_format: bool = False
    has_erased_body: bool = False  # the pack contains an erased body of a pending event
    invalid_event_count: int = 0
    corrupt_body_count: int = 0


@dataclass
class PackIngester:
    """Ingests packs into `log`. `added_count` is the total of new events and of bodies that the log was missing."""

    log: EventLog
    added_count: int = 0

    def ingest_membership_events(self, data: bytes) -> None:
        """Ingest only the membership events of the encoded pack `data`.

        Call this for all packs before `ingest_packs`: a revoked device's tombstone would remain in effect if it were
        applied before the revocation.
        """
        if _contains_membership_kind(data):
            frames = [frame for frame in decode_pack(data).frames if _contains_membership_kind(frame.raw)]
            result, events = self._parse_frames(frames)
            self._ingest_events([(result, event) for event in events if event.header.kind in MEMBERSHIP_KINDS])

    def ingest_packs(self, packs: Sequence[Sequence[Frame]]) -> list[PackIngestResult]:
        """Ingest the frames of `packs` in one transaction, and return one result per pack."""
        parsed_packs = [self._parse_frames(frames) for frames in packs]
        self._ingest_events([(result, event) for result, events in parsed_packs for event in events])
        return [result for result, _ in parsed_packs]

    def _parse_frames(self, frames: Sequence[Frame]) -> tuple[PackIngestResult, list[Event]]:
        """Return a result that accounts for the rejected `frames`, and the events parsed from the others."""
        result, events = PackIngestResult(), []
        for frame in frames:
            try:
                event = parse_event(frame.raw, frame.signature, frame.body)
            except UpgradeNeeded:
                result.pending_frames.append(frame)
                result.has_newer_format = True
            except InvalidEvent:
                result.invalid_event_count += 1
            else:
                if event.header.store == self.log.store_id:
                    events.append(event)
                else:
                    result.invalid_event_count += 1
        return result, events

    def _ingest_events(self, candidates: list[tuple[PackIngestResult, Event]]) -> None:
        """Verify and append the events in `candidates`, recording each outcome in the result that it is paired with."""
        log = self.log
        stored = log.get_signatures({event.id for _, event in candidates})  # id -> position, signature, body missing
        unverified_events = {
            (event.id, event.signature): event
            for _, event in candidates
            if event.id not in stored or stored[event.id][1] != event.signature
        }
        invalid_signatures = _find_invalid_signatures(list(unverified_events.values()))
        verified: list[tuple[PackIngestResult, Event, int]] = []
        events_to_append = []
        for result, event in candidates:
            if invalid_signatures and (event.id, event.signature) in invalid_signatures:
                result.invalid_event_count += 1
                continue
            body_state = (
                BODY_ABSENT if event.body is None else BODY_INTACT if has_matching_body(event) else BODY_CORRUPT
            )
            if body_state == BODY_CORRUPT:
                event.body = None
                result.corrupt_body_count += 1
            verified.append((result, event, body_state))
            if event.id not in stored or (body_state == BODY_INTACT and stored[event.id][2]):
                events_to_append.append(event)

        positions = {event_id: position for event_id, (position, _, _) in stored.items()}
        if events_to_append:
            # Packs are sorted by id. Authoring order keeps a thread, and a version and its `redact`, adjacent.
            append_result = append_events(log, sorted(events_to_append, key=lambda event: event.sort_key))
            positions.update(append_result.positions)
            self.added_count += append_result.added_count + append_result.restored_body_count
        with log.db.read_transaction():
            get_targets = LogSnapshot(log).get_targets
            for result, event, body_state in verified:
                if event.id in positions:
                    result.body_states[positions[event.id]] = body_state
                    continue
                if body_state != BODY_ABSENT and find_covering_tombstone(event, get_targets):
                    event.body, result.has_erased_body = None, True
                result.pending_frames.append(Frame.from_event(event))


def _contains_membership_kind(data: bytes) -> bool:
    """Return whether `data` may encode a membership event. This substring test avoids parsing most packs twice."""
    return any(kind in data for kind in _ENCODED_MEMBERSHIP_KINDS)


def _find_invalid_signatures(events: list[Event]) -> set[tuple[bytes, bytes]]:
    """Return (id, signature) for each of `events` whose signature is invalid, using threads for a large batch."""
    thread_count = min(os.process_cpu_count() or 1, 4, len(events) // _MIN_EVENTS_PER_THREAD)
    if thread_count < 2:
        return _verify_signature_batch(events)
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(thread_count) as pool:
        return set().union(
            *pool.map(_verify_signature_batch, (events[offset::thread_count] for offset in range(thread_count)))
        )


def _verify_signature_batch(events: list[Event]) -> set[tuple[bytes, bytes]]:
    invalid_signatures = set()
    for event in events:
        try:
            check_signature(event)
        except InvalidEvent:
            invalid_signatures.add((event.id, event.signature))
    return invalid_signatures
