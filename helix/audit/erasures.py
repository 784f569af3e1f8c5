"""The progress of each erasure, computed from headers only: its bodies, derived summaries and device receipts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from helix.audit.findings import AuditFinding, SignatureInfo
from helix.audit.ledger import KeylessLedger
from helix.audit.log_entries import get_direct_sources
from helix.audit.replay import get_enrolled_devices
from helix.domain.pluralization import format_count
from helix.domain.timestamps import to_datetime
from helix.events.crdt.merge import StateResolver
from helix.events.crdt.tombstones import (
    WHOLE,
    get_affected_memories,
    get_body_dependencies,
    get_tombstone_targets,
    is_token_cleanup,
)
from helix.events.event import Event, format_device_id

UNPROVABLE_CLAIMS = (
    "That the right memories were selected. An auditor sees ids and no content, so cannot tell whether every memory "
    "about a person or a topic was found.",
    "What happened to copies outside. A sync provider's version history, backups and earlier exports contain "
    "ciphertext that a member's keys or the recovery key can still decrypt. Text that was exported or sent to a model "
    "cannot be erased by Helix.",
    "That a device did what it signed. A receipt is that device's own statement, made after it scrubbed its files.",
)


@dataclass(frozen=True)
class DeviceConfirmation:
    """One device's status for an erasure.

    `status` is "confirmed" (by `receipt`), "pending", "revoked and unconfirmed", or "never had the key" if the device
    was revoked and was never granted a key to the erased bodies.
    """

    device: str
    status: str
    receipt: str | None = None
    time: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class AuditedErasure:
    """The tombstones of one erasure, and its progress.

    `reason` is "request", "person" for a subject erasure, or "expiry" for an expired forget. `cascade` maps each memory
    with an erased body to the summaries derived directly from it. `summaries` gives their statuses: "recomputed"
    without that memory, "dropped" if no longer visible, or "pending". `outcome` is "ok", "body-not-erased", "pending"
    or "unconfirmed".

    Matches of the subject that other devices found later are in `hidden` until they are erased, and then in
    `erased_later`. Their bodies, summaries and receipts are included in the other fields.
    """

    outcome: str
    tombstones: tuple[str, ...]
    time: datetime
    device: str
    reason: str
    erased: tuple[str, ...]
    destroyed: int
    remaining: int
    cascade: Mapping[str, tuple[str, ...]]
    summaries: Mapping[str, str]
    hidden: tuple[str, ...]
    erased_later: tuple[str, ...]
    devices: tuple[DeviceConfirmation, ...]
    ref: str | None = None

    @property
    def extent(self) -> str:
        """A short description of what was erased."""
        memories = format_count(len(self.erased), "memory", "memories")
        later_suffix = f", and {len(self.erased_later):,} more found later" * bool(self.erased_later)
        return {
            "person": f"{memories} about one person{later_suffix}",
            "expiry": f"Forgotten versions of {memories}",
        }.get(self.reason, memories)


@dataclass(frozen=True, kw_only=True)
class ErasureCheck:
    """The result of `audit erasure`. In `outcome`, faults of the copy or certificate come before progress."""

    ok: bool
    outcome: str
    exit_code: int
    store: str
    certificate: SignatureInfo | None
    erasures: tuple[AuditedErasure, ...]
    faults: tuple[AuditFinding, ...]
    cannot_prove: tuple[str, ...] = UNPROVABLE_CLAIMS

    def __bool__(self) -> bool:
        return self.ok


def _is_continuation(previous: Event, tombstone: Event) -> bool:
    """Return whether `tombstone` belongs to the same erasure as `previous`, its predecessor in the chain."""
    previous_header, header = previous.header, tombstone.header
    return (
        header.key is None
        and bool(previous_header.memories) == bool(header.memories)
        and header.time - previous_header.time < 10**6
    )


class ErasureTracker:
    """Evaluates the erasures of one copy, using indexes that are built once for all of them."""

    def __init__(self, ledger: KeylessLedger) -> None:
        self._resolver = StateResolver(ledger)
        self._members = get_enrolled_devices(ledger)
        self.tombstones = {
            event.id: event
            for event in ledger.tombstones
            if event.header.kind == "erase" and not is_token_cleanup(event)
        }

        self._tombstone_ids_by_target: dict[tuple[bytes, bytes], list[bytes]] = {}
        for tombstone in self.tombstones.values():
            for target in get_tombstone_targets(tombstone):
                self._tombstone_ids_by_target.setdefault(target, []).append(tombstone.id)
        # For each erased body, by event index: whether it remains in the copy, its key id, and its event if a `derive`.
        self._bodies_by_tombstone: dict[bytes, dict[int, tuple[bool, bytes | None, Event | None]]] = {}
        remaining_mask = ledger.remaining_body_mask
        for index, event in ledger.event_table.iter_events(ledger.erased_body_mask):
            body = bool(remaining_mask[index]), event.header.key, event if event.header.kind == "derive" else None
            for tombstone_id in {
                tombstone_id
                for dependency in get_body_dependencies(event)
                for tombstone_id in self._tombstone_ids_by_target.get(dependency, ())
            }:
                self._bodies_by_tombstone.setdefault(tombstone_id, {})[index] = body

        self._receipts: dict[tuple[bytes, bytes], Event] = {}
        for receipt in sorted(
            filter(ledger.is_valid, ledger.iter_events_by_kind("receipt")), key=lambda event: event.sort_key
        ):
            for tombstone_id in receipt.public.tombstones:
                self._receipts.setdefault((tombstone_id, receipt.header.author), receipt)
        self._late_matches_by_tombstone: dict[bytes | None, set[bytes]] = {}
        reviews = filter(ledger.is_valid, ledger.iter_events_by_kind("review"))
        rejected = {review.header.sources[0].version for review in reviews if not review.public.approved}
        for forget in filter(ledger.is_valid, ledger.iter_events_by_kind("forget")):
            if forget.id not in rejected:
                self._late_matches_by_tombstone.setdefault(forget.public.tombstone, set()).add(forget.memory)
        self._recipients_by_key: dict[bytes | None, set[bytes]] = {}
        for grant in ledger.iter_events_by_kind("key"):
            self._recipients_by_key.setdefault(grant.public.id, set()).update(
                recipient for recipient, _ in grant.public.wraps
            )

    def group_tombstones(self) -> list[list[Event]]:
        """Group the tombstones by erasure, oldest first.

        An erasure too large for one event is written as consecutive tombstones in one transaction.
        """
        groups_by_last_id: dict[bytes | None, list[Event]] = {}
        for tombstone in self.tombstones.values():
            previous_group = groups_by_last_id.get(tombstone.header.prev)
            is_continuation = previous_group is not None and _is_continuation(previous_group[-1], tombstone)
            groups_by_last_id[tombstone.id] = [
                *(groups_by_last_id.pop(tombstone.header.prev) if is_continuation else ()),
                tombstone,
            ]
        return sorted(groups_by_last_id.values(), key=lambda group: group[0].sort_key)

    def evaluate_erasure(self, group: Sequence[Event], ref: str | None = None) -> AuditedErasure:
        """Return the progress of the erasure whose tombstones are `group`. `ref` is its ticket."""
        erased = sorted({memory for tombstone in group for memory in get_affected_memories(tombstone)})
        late_matches = {
            memory for tombstone in group for memory in self._late_matches_by_tombstone.get(tombstone.id, ())
        }
        hidden = sorted(
            memory.hex() for memory in late_matches if self._resolver.get_state(memory).status == "forgotten"
        )
        erased_later = {
            memory: tombstone_ids
            for memory in sorted(late_matches)
            if (tombstone_ids := self._tombstone_ids_by_target.get((memory, WHOLE)))
        }
        tombstones = [*group, *(self.tombstones[tombstone_ids[0]] for tombstone_ids in erased_later.values())]
        bodies = {
            index: body for event in tombstones for index, body in self._bodies_by_tombstone.get(event.id, {}).items()
        }
        versions = sorted((event for _, _, event in bodies.values() if event), key=lambda event: event.sort_key)
        affected_memories = {*erased, *erased_later, *(version.memory for version in versions)}
        cascade: dict[str, dict[str, None]] = {}
        for version in versions:
            for source in affected_memories.intersection(get_direct_sources(version)):
                cascade.setdefault(source.hex(), {})[version.memory.hex()] = None
        summaries = {
            memory.hex(): self._get_summary_status(memory)
            for memory in sorted(affected_memories.difference(erased, erased_later))
        }
        recipients = {
            recipient
            for key in {key for _, key, _ in bodies.values()}
            for recipient in self._recipients_by_key.get(key, ())
        }
        devices = tuple(self._get_device_confirmation(device, tombstones, recipients) for device in self._members)
        remaining_count = sum(is_remaining for is_remaining, _, _ in bodies.values())

        statuses = {*summaries.values(), *(device.status for device in devices)}
        outcomes = {
            "body-not-erased": remaining_count > 0,
            "pending": "pending" in statuses or bool(hidden),
            "unconfirmed": "revoked and unconfirmed" in statuses,
        }
        first_header = group[0].header
        return AuditedErasure(
            outcome=next((outcome for outcome, applies in outcomes.items() if applies), "ok"),
            tombstones=tuple(tombstone.id.hex() for tombstone in group),
            time=to_datetime(first_header.time),
            device=format_device_id(first_header.author),
            reason="person" if first_header.key else "request" if first_header.memories else "expiry",
            erased=tuple(memory.hex() for memory in erased),
            destroyed=len(bodies) - remaining_count,
            remaining=remaining_count,
            cascade={source: tuple(summary_ids) for source, summary_ids in sorted(cascade.items())},
            summaries=summaries,
            hidden=tuple(hidden),
            erased_later=tuple(memory.hex() for memory in erased_later),
            devices=devices,
            ref=ref,
        )

    def _get_summary_status(self, summary: bytes) -> str:
        # No tombstone covers a visible version's body, so none of its sources was erased.
        state = self._resolver.get_state(summary)
        if state.visible_version:
            return "recomputed"
        return "pending" if self._resolver.is_outdated(state) or state.status == "waiting" else "dropped"

    def _get_device_confirmation(
        self, device: bytes, tombstones: Iterable[Event], recipients: set[bytes]
    ) -> DeviceConfirmation:
        member = self._members[device]
        receipts = [self._receipts.get((tombstone.id, device)) for tombstone in tombstones]
        if all(receipts):
            latest_receipt = max(filter(None, receipts), key=lambda event: event.sort_key)
            return DeviceConfirmation(
                member.id, "confirmed", latest_receipt.id.hex(), to_datetime(latest_receipt.header.time)
            )
        if member.revoked is None:
            return DeviceConfirmation(member.id, "pending")
        return DeviceConfirmation(member.id, "revoked and unconfirmed" if device in recipients else "never had the key")
