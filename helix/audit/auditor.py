"""The audit API: `Audit` reads a copy of a store once and answers queries about it."""

from __future__ import annotations  # inspect.signature must not evaluate the type-only imports

import os
import re
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Self

from helix.audit import chains, log_entries, verification
from helix.audit.certificates import check_certificate, read_certificate
from helix.audit.checkpoints import read_checkpoint, serialize_checkpoint
from helix.audit.contents import read_device_names
from helix.audit.erasures import AuditedErasure, ErasureCheck, ErasureTracker
from helix.audit.event_table import EventTable
from helix.audit.findings import FAULTS, FindingCollector, Verification, get_exit_code, select_outcome
from helix.audit.ledger import KeylessLedger
from helix.audit.log_entries import AuditLogEntry, Provenance
from helix.audit.replay import Replay, replay_events
from helix.audit.sources import AuditTarget, open_audit_source
from helix.audit.statements import SignedStatement, TextOrPath
from helix.domain.timestamps import to_microseconds
from helix.domain.types import TimestampLike
from helix.events.errors import InvalidInput, Revoked
from helix.events.progress import ProgressCallback
from helix.events.store.log import EventLog

if TYPE_CHECKING:
    from types import TracebackType

    from helix.audit.report import AuditReport


class Audit:
    """An audit of a sync folder or a .dna file. It needs no key, model or home, and never writes to `target`.

    Results use only events with a valid signature; `verify` reports the others. `expect_store` (a store id) and
    `checkpoint` (its text or path) should come from a source other than the copy. `member` is the log of a device whose
    keys the audit may use: `Helix.audit` passes its own.
    """

    def __init__(
        self,
        target: AuditTarget,
        *,
        expect_store: str | None = None,
        checkpoint: TextOrPath | None = None,
        progress: ProgressCallback | None = None,
        member: EventLog | None = None,
    ) -> None:
        if expect_store is not None and not re.fullmatch(r"[0-9a-fA-F]{32}", expect_store.strip()):
            raise InvalidInput(
                "the expected store id must be 32 hex digits; pass the full id that `helix audit verify` prints"
            )
        self._expected_store_id = None if expect_store is None else bytes.fromhex(expect_store)
        self._checkpoint = None if checkpoint is None else read_checkpoint(checkpoint)
        self._member_log = member
        self._event_table = EventTable(open_audit_source(target), progress)
        self._ledger = KeylessLedger(self._event_table)

    @cached_property
    def _verification(self) -> Verification:
        return verification.verify_ledger(self._ledger, self._expected_store_id, self._checkpoint)

    @cached_property
    def _erasure_tracker(self) -> ErasureTracker:
        return ErasureTracker(self._ledger)

    @property
    def _same_store_log(self) -> EventLog | None:
        """The member's log if it belongs to the audited store, otherwise None."""
        return (
            self._member_log
            if self._member_log and self._member_log.store_id == self._event_table.source.store_id
            else None
        )

    def _get_current_time(self) -> int:
        return self._member_log.get_time_microseconds() if self._member_log else time.time_ns() // 1000

    def verify(self) -> Verification:
        """Check every signature, link, enrolment, revocation and body."""
        return self._verification

    def checkpoint(self, *, sign: bool = True) -> str:
        """Return a checkpoint to store outside the copy. Raise `InvalidInput` if the copy fails verification.

        It is signed if `sign` is true and the audit has a member's keys, and ends in a checksum otherwise.
        """
        if not self._verification.ok:
            raise InvalidInput(
                f"cannot create a checkpoint: verification failed ({self._verification.outcome}); "
                "run `helix audit verify`"
            )
        keys = self._same_store_log.keys if self._same_store_log and sign else None
        if keys and keys.id in self._event_table.members.revoked:
            raise Revoked("this device was revoked and cannot sign a checkpoint; create it on another device")
        return serialize_checkpoint(self._event_table, self._get_current_time(), keys)

    def log(
        self,
        *,
        device: str | None = None,
        kinds: Sequence[str] = (),
        since: TimestampLike | None = None,
        until: TimestampLike | None = None,
        memory: str | None = None,
        last: int | None = None,
    ) -> Iterator[AuditLogEntry]:
        """Return the events that match every filter, or the `last` of them, oldest first. Ids may be prefixes."""
        since_microseconds = None if since is None else to_microseconds(since)
        until_microseconds = None if until is None else to_microseconds(until, end_of_day=True)
        return log_entries.query_log_entries(
            self._ledger,
            device=device,
            kinds=kinds,
            since=since_microseconds,
            until=until_microseconds,
            memory=memory,
            last=last,
        )

    def provenance(self, memory: str) -> Provenance:
        """Return the transitive sources of `memory` and the summaries derived from it."""
        return log_entries.build_provenance(self._ledger, memory)

    def replay(self, at: TimestampLike | None = None, *, content: bool = False, groups: Sequence[str] = ()) -> Replay:
        """Return the state at time `at` and at this audit's checkpoint, or the current state if there is neither.

        `content` adds the text that `groups` may read, and requires a member's keys.
        """
        if content and self._member_log is None:
            raise InvalidInput("content requires a member's keys; use `Helix.audit`, or run this on an enrolled device")
        included_mask = None if at is None else self._event_table.timestamps <= to_microseconds(at, end_of_day=True)
        if self._checkpoint:
            checkpoint_mask = chains.select_chain_prefixes(
                self._event_table, self._event_table.find_indices(head.id for head in self._checkpoint.heads)
            )
            included_mask = checkpoint_mask if included_mask is None else included_mask & checkpoint_mask
        return replay_events(self._ledger, included_mask, self._member_log if content else None, groups)

    def erasure(self, certificate: TextOrPath | None = None) -> ErasureCheck:
        """Check the erasure that `certificate` states against the log, or every erasure if it is None."""
        statement = None if certificate is None else read_certificate(certificate)
        erasures, findings = self._evaluate_erasures(
            [statement] if statement else [], include_uncertified=statement is None
        )
        # Bodies that remain from other erasures do not fail this certificate.
        ignore_remaining_bodies = statement is not None and not any(erasure.remaining for erasure in erasures)
        for fault in self._verification.faults:
            if not (ignore_remaining_bodies and fault.cause == "body-not-erased"):
                findings.add_finding(fault)
        outcome = select_outcome({*findings.counts, *(erasure.outcome for erasure in erasures)})
        return ErasureCheck(
            ok=outcome == "ok",
            outcome=outcome,
            exit_code=get_exit_code(outcome),
            store=self._verification.store,
            certificate=verification.get_signature_info(self._event_table, statement) if statement else None,
            erasures=tuple(erasures),
            faults=findings.get_findings(FAULTS),
        )

    def _evaluate_erasures(
        self, certificates: Sequence[SignedStatement], *, include_uncertified: bool
    ) -> tuple[list[AuditedErasure], FindingCollector]:
        """Return the erasures in time order, and the faults found in `certificates`."""
        findings = FindingCollector()
        certified_erasures = (
            check_certificate(self._ledger, self._erasure_tracker, certificate, findings)
            for certificate in certificates
        )
        erasures = list({erasure.tombstones: erasure for erasure in certified_erasures if erasure}.values())
        certified_ids = {tombstone for erasure in erasures for tombstone in erasure.tombstones}
        for group in self._erasure_tracker.group_tombstones() if include_uncertified else ():
            if uncertified := [tombstone for tombstone in group if tombstone.id.hex() not in certified_ids]:
                erasures.append(self._erasure_tracker.evaluate_erasure(uncertified))
        return sorted(erasures, key=lambda erasure: erasure.time), findings

    def report(self, certificates: TextOrPath | Sequence[TextOrPath] = ()) -> AuditReport:
        """Render a self-contained HTML report. Each certificate is checked, and its ticket labels its erasure."""
        from helix.audit.report import render_report

        certificate_list = [certificates] if isinstance(certificates, str | os.PathLike) else certificates
        erasures, findings = self._evaluate_erasures(
            [read_certificate(certificate) for certificate in certificate_list], include_uncertified=True
        )
        device_names = read_device_names(self._ledger, self._same_store_log) if self._same_store_log else {}
        return render_report(
            self._ledger,
            self._verification,
            erasures,
            findings.get_findings(FAULTS),
            device_names,
            self._get_current_time(),
        )

    def close(self) -> None:
        """Release the buffered event headers."""
        self._event_table.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.close()


def verify(
    target: AuditTarget, *, expect_store: str | None = None, checkpoint: TextOrPath | None = None
) -> Verification:
    """Verify the sync folder or .dna file at `target`. See `Audit` for the parameters."""
    with Audit(target, expect_store=expect_store, checkpoint=checkpoint) as audit:
        return audit.verify()
