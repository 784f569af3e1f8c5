"""A keyless implementation of the `Ledger` protocol, so that an audit runs the merge rules of `helix.events.crdt`."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache

import numpy as np

from helix.audit.batches import (
    BODY_HASH_MISMATCH,
    BODY_IN_TEMPORARY_FILE,
    DECLARES_BODY,
    HAS_BODY,
    HAS_MEMORY,
    IS_TOMBSTONE,
    REFERENCES_OTHER_MEMORIES,
)
from helix.audit.event_table import BooleanMask, EventTable
from helix.events.crdt.membership import Membership, find_confirmed_tombstones, find_cut_off_events
from helix.events.crdt.tombstones import find_covering_tombstone, get_tombstone_targets, is_remask
from helix.events.event import MEMBERSHIP_KINDS, Event

_MEMORY_CACHE_SIZE = 16_384
_NO_TARGETS: Mapping[bytes, bytes] = {}


class KeylessLedger:
    """A `Ledger` over the events of `event_table` in `mask`, or over all of them.

    A body counts as readable if it matches its hash. With `full_ledger`, the ledger of the entire copy, a body that a
    tombstone outside `mask` erased also counts as readable, because it existed at that time.
    """

    def __init__(
        self, event_table: EventTable, mask: BooleanMask | None = None, full_ledger: KeylessLedger | None = None
    ) -> None:
        self.event_table = event_table
        self.members = event_table.members
        self.included_mask = np.ones(len(event_table), bool)
        if mask is not None:
            self.members = Membership(event_table.source.store_id)
            for _, event in event_table.iter_events(mask & event_table.select_by_kind(*MEMBERSHIP_KINDS)):
                self.members.add_event(event)
            self.included_mask = mask & event_table.select_by_predicate(self.members.is_authorized)
        has_body = event_table.select_by_flags(HAS_BODY) | (full_ledger.erased_body_mask if full_ledger else False)
        self._missing_body_indices = np.flatnonzero(event_table.select_by_flags(DECLARES_BODY) & ~has_body)
        self._get_cached_events = lru_cache(_MEMORY_CACHE_SIZE)(self._parse_memory_events)

        tombstones = list(event_table.iter_events(self.included_mask & event_table.select_by_flags(IS_TOMBSTONE)))
        self._invalid_ids = self._find_cut_off_ids({event.id for _, event in tombstones})
        self.cut_off_mask = np.zeros(len(event_table), bool)
        self.cut_off_mask[event_table.find_indices(self._invalid_ids)] = True
        self.tombstones = sorted(
            (
                event
                for index, event in tombstones
                if self.is_valid(event) and (has_body[index] or not is_remask(event))
            ),
            key=lambda event: event.sort_key,
        )
        self._targets_by_memory: dict[bytes, dict[bytes, bytes]] = {}
        for tombstone in self.tombstones:
            for memory, part in get_tombstone_targets(tombstone):
                self._targets_by_memory.setdefault(memory, {}).setdefault(part, tombstone.id)

    def _find_cut_off_ids(self, tombstone_ids: set[bytes]) -> set[bytes]:
        """Return the ids of the events that a revocation invalidates, except confirmed or applied tombstones."""
        event_table = self.event_table
        invalid_ids: set[bytes] = set()
        for device in self.members.revoked:
            device_indices = np.flatnonzero(self.included_mask & event_table.select_by_author(device))
            invalid_ids |= find_cut_off_events(
                self.members.revoked[device],
                dict(
                    zip(
                        event_table.get_event_ids(device_indices),
                        event_table.get_previous_ids(device_indices),
                        strict=True,
                    )
                ),
            )
        if cut_off_tombstone_ids := invalid_ids & tombstone_ids:
            invalid_ids -= cut_off_tombstone_ids & (
                find_confirmed_tombstones(self.iter_events_by_kind("receipt"), invalid_ids)
                | event_table.source.applied_tombstone_ids
            )
        return invalid_ids

    def iter_events_by_kind(self, *kinds: str) -> Iterator[Event]:
        """Yield the included events whose kind is in `kinds`, valid or not."""
        return (
            event
            for _, event in self.event_table.iter_events(self.included_mask & self.event_table.select_by_kind(*kinds))
        )

    @cached_property
    def erased_body_mask(self) -> BooleanMask:
        """The events whose body is covered by a valid tombstone."""
        event_table = self.event_table
        erased_mask = np.zeros(len(event_table), bool)
        if self._targets_by_memory:
            candidate_mask = (
                event_table.select_by_memory_prefix(self._targets_by_memory)
                | event_table.select_by_flags(REFERENCES_OTHER_MEMORIES)
                | ~event_table.select_by_flags(HAS_MEMORY)
            )
            for index, event in event_table.iter_events(
                self.included_mask & event_table.select_by_flags(DECLARES_BODY) & candidate_mask
            ):
                erased_mask[index] = find_covering_tombstone(event, self.get_targets) is not None
        return erased_mask

    @property
    def remaining_body_mask(self) -> BooleanMask:
        """The events whose erased body is still in some file, intact or modified."""
        return self.erased_body_mask & self.event_table.select_by_flags(
            HAS_BODY | BODY_HASH_MISMATCH | BODY_IN_TEMPORARY_FILE
        )

    @cached_property
    def indices_by_memory(self) -> dict[bytes, list[int]]:
        """The indices of each memory's events, by memory id."""
        indices = np.flatnonzero(self.included_mask & self.event_table.select_by_flags(HAS_MEMORY))
        indices_by_memory: dict[bytes, list[int]] = {}
        for memory, index in zip(self.event_table.get_memory_ids(indices), indices.tolist(), strict=True):
            indices_by_memory.setdefault(memory, []).append(index)
        return indices_by_memory

    @cached_property
    def _unreadable_ids(self) -> set[bytes]:
        return set(self.event_table.get_event_ids(self._missing_body_indices))

    def _parse_memory_events(self, memory: bytes) -> list[Event]:
        return [self.event_table.get_event(index) for index in self.indices_by_memory.get(memory, ())]

    def get_events(self, memory: bytes) -> Sequence[Event]:
        return self._get_cached_events(memory)

    def get_targets(self, memory: bytes) -> Mapping[bytes, bytes]:
        return self._targets_by_memory.get(memory, _NO_TARGETS)

    def is_valid(self, event: Event) -> bool:
        return event.id not in self._invalid_ids

    def is_readable(self, event: Event) -> bool:
        return event.header.key is not None and event.id not in self._unreadable_ids
