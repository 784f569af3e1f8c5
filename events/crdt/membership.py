"""Merge rule 1: who may write, and which events a revocation invalidates ("cuts off"). No I/O."""

from collections.abc import Iterable, Mapping

from helix.events.event import MEMBERSHIP_KINDS, Enrollment, Event, Revocation, compute_store_id


class Membership:
    """The devices of a store, computed from its `genesis`, `enrol` and `revoke` events in any order."""

    def __init__(self, store: bytes) -> None:
        self.store_id = store
        self.genesis: Event | None = None
        self.enrolled: dict[bytes, Event] = {}
        self.revocations: dict[bytes, Event] = {}
        self.revoked: dict[bytes, list[Revocation]] = {}

    def is_authorized(self, event: Event) -> bool:
        """Return whether the author may write `event` to this store. Only the recovery key signs membership events."""
        header = event.header
        if header.store != self.store_id:
            return False
        if header.kind not in MEMBERSHIP_KINDS and header.author in self.enrolled:
            return True
        return compute_store_id(header.author) == self.store_id

    def add_event(self, event: Event) -> None:
        """Apply `event`, whose signature the caller has verified. Ignore all but authorized membership events."""
        kind = event.header.kind
        if kind not in MEMBERSHIP_KINDS or not self.is_authorized(event):
            return
        if kind == "genesis":
            self.genesis = _select_earliest(event, self.genesis)
        elif kind == "enrol":
            self.enrolled[event.public.device] = _select_earliest(event, self.enrolled.get(event.public.device))
        elif event.id not in self.revocations:
            self.revocations[event.id] = event
            self.revoked.setdefault(event.public.device, []).append(event.public)

    def get_active_devices(self) -> dict[bytes, Enrollment]:
        """Return the enrollment of each device that is enrolled and not revoked, by device id."""
        return {device: event.public for device, event in self.enrolled.items() if device not in self.revoked}


def _select_earliest(event: Event, other: Event | None) -> Event:
    return other if other and other.sort_key < event.sort_key else event


def find_cut_off_events(revocations: Iterable[Revocation], previous_ids: Mapping[bytes, bytes | None]) -> set[bytes]:
    """Return the ids of one revoked device's invalid events. `previous_ids` has the `prev` of each stored one.

    An event remains valid only if, for each of the `revocations`, it is a head or an ancestor of a head.
    """
    invalid_ids: set[bytes] = set()
    for revocation in revocations:
        reachable_ids: set[bytes] = set()
        for head in revocation.heads:
            event_id: bytes | None = head
            while event_id is not None and event_id in previous_ids and event_id not in reachable_ids:
                reachable_ids.add(event_id)
                event_id = previous_ids[event_id]
        invalid_ids |= previous_ids.keys() - reachable_ids
    return invalid_ids


def find_confirmed_tombstones(receipts: Iterable[Event], invalid: set[bytes]) -> set[bytes]:
    """Return the ids of the tombstones that `receipts` confirm, ignoring the receipts whose id is in `invalid`.

    A confirmed tombstone remains valid even if its author is revoked.
    """
    return {tombstone for receipt in receipts if receipt.id not in invalid for tombstone in receipt.public.tombstones}
