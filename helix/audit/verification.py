"""Checks that need the entire copy: links, revocations, bodies against tombstones, and the checkpoint."""

from collections.abc import Callable, Iterator
from copy import deepcopy

import numpy as np

from helix.audit import chains
from helix.audit.batches import BODY_HASH_MISMATCH, DECLARES_BODY, HAS_BODY, IS_CRITICAL
from helix.audit.checkpoints import Checkpoint
from helix.audit.event_table import BooleanMask, EventTable
from helix.audit.findings import (
    FAULTS,
    NOTICES,
    AuditFinding,
    FindingCollector,
    SignatureInfo,
    Verification,
    get_exit_code,
    select_outcome,
)
from helix.audit.ledger import KeylessLedger
from helix.audit.statements import SignedStatement
from helix.domain.timestamps import to_datetime
from helix.events.crdt.tombstones import find_covering_tombstone
from helix.events.event import EVENT_KINDS, format_device_id

NO_CHECKPOINT_CAVEAT = (
    "Without a checkpoint, a cut tail cannot be seen: a copy that lacks its latest events, or was rolled back, looks "
    "like a store that stopped there."
)
AFTER_CHECKPOINT_CAVEAT = "Truncation of events written after the checkpoint cannot be detected."
UNPINNED_STORE_CAVEAT = (
    "The store's id was taken from the copy itself. Compare it with the one that its owner gave you."
)


def verify_ledger(
    ledger: KeylessLedger, expected_store_id: bytes | None, checkpoint: Checkpoint | None
) -> Verification:
    """Run all cross-event checks on `ledger`, and combine their findings with those of its event table."""
    event_table = ledger.event_table
    store_id = event_table.source.store_id
    findings = deepcopy(event_table.findings)
    if expected_store_id not in (None, store_id):
        findings.add_finding(AuditFinding("wrong-store", f"the copy belongs to store {store_id.hex()}"))
    _check_links(ledger, findings)
    _check_bodies(ledger, findings)
    _add_notices(ledger, findings)
    if checkpoint and check_statement(event_table, "checkpoint", checkpoint.statement, findings):
        _check_heads(event_table, checkpoint, findings)
    outcome = select_outcome(findings.counts)
    is_store_pinned = expected_store_id or checkpoint or event_table.source.log
    return Verification(
        ok=outcome == "ok",
        outcome=outcome,
        exit_code=get_exit_code(outcome),
        store=store_id.hex(),
        events=len(event_table),
        files=event_table.file_count,
        devices=len(event_table.members.enrolled),
        bodies=int(event_table.select_by_flags(HAS_BODY).sum()),
        destroyed=int((ledger.erased_body_mask & ~ledger.remaining_body_mask).sum()),
        counts={cause: findings.counts[cause] for cause in (*FAULTS, *NOTICES) if findings.counts[cause]},
        faults=findings.get_findings(FAULTS),
        notices=findings.get_findings(NOTICES),
        checkpoint=get_signature_info(event_table, checkpoint.statement) if checkpoint else None,
        limits=(
            AFTER_CHECKPOINT_CAVEAT if checkpoint else NO_CHECKPOINT_CAVEAT,
            *(() if is_store_pinned else (UNPINNED_STORE_CAVEAT,)),
        ),
    )


def _add_event_findings(
    event_table: EventTable, findings: FindingCollector, cause: str, mask: BooleanMask, get_detail: Callable[[int], str]
) -> None:
    """Add a finding of `cause` for each event in `mask`, oldest first."""
    indices = np.flatnonzero(mask)
    indices = indices[np.argsort(event_table.timestamps[indices], kind="stable")]
    findings.add_findings(
        cause, len(indices), (event_table.build_finding(cause, get_detail(index), index) for index in map(int, indices))
    )


def _check_links(ledger: KeylessLedger, findings: FindingCollector) -> None:
    """Report a missing genesis event, invalid `prev` links, and references to missing events."""
    # Cut-off events are not checked. Otherwise a stolen, revoked device could make every audit fail.
    event_table, valid_mask = ledger.event_table, ~ledger.cut_off_mask
    if event_table.members.genesis is None:
        findings.add_finding(AuditFinding("gap", "the store's genesis event is missing"))
    misordered_mask = valid_mask & (event_table.parent_indices >= 0) & ~chains.select_chained_events(event_table)
    _add_event_findings(
        event_table,
        findings,
        "tampering",
        misordered_mask,
        lambda _: "its `prev` is not the preceding event of its author",
    )

    orphan_indices = np.flatnonzero(valid_mask & (event_table.sequence_numbers > 0) & (event_table.parent_indices < 0))
    dangling_links = np.flatnonzero(valid_mask[event_table.link_source_indices] & (event_table.link_target_indices < 0))
    referrers_by_missing_id = dict(
        zip(
            event_table.get_linked_ids(dangling_links),
            event_table.link_source_indices[dangling_links].tolist(),
            strict=True,
        )
    )
    referrers_by_missing_id.update(
        zip(event_table.get_previous_ids(orphan_indices), orphan_indices.tolist(), strict=True)
    )

    def build_gap_finding(missing_id: bytes, referrer_index: int) -> AuditFinding:
        event, referrer_finding = (
            event_table.get_event(referrer_index),
            event_table.build_finding("gap", "", referrer_index),
        )
        if event.header.prev == missing_id:
            detail = f"seq {event.header.seq - 1} of its chain is missing; event {event.id.hex()[:12]} follows it"
            return AuditFinding("gap", detail, missing_id.hex(), referrer_finding.device, referrer_finding.file)
        return AuditFinding(
            "gap",
            f"it is missing; event {event.id.hex()[:12]} references it",
            missing_id.hex(),
            None,
            referrer_finding.file,
        )

    findings.add_findings(
        "gap", len(referrers_by_missing_id), (build_gap_finding(*pair) for pair in referrers_by_missing_id.items())
    )


def _check_bodies(ledger: KeylessLedger, findings: FindingCollector) -> None:
    """Report bodies that are missing without a tombstone, and erased bodies that are still present."""
    event_table = ledger.event_table
    absent = event_table.select_by_flags(DECLARES_BODY) & ~event_table.select_by_flags(HAS_BODY | BODY_HASH_MISMATCH)
    missing = absent & ~ledger.erased_body_mask & ~ledger.cut_off_mask
    _add_event_findings(
        event_table, findings, "body-missing", missing, lambda _: "its body is in no file, and no tombstone covers it"
    )
    findings.add_findings(
        "body-not-erased", int(ledger.remaining_body_mask.sum()), _iter_remaining_body_findings(ledger)
    )


def _iter_remaining_body_findings(ledger: KeylessLedger) -> Iterator[AuditFinding]:
    for index, event in ledger.event_table.iter_events(ledger.remaining_body_mask):
        file_name, *other_file_names = ledger.event_table.list_files_with_body(index)
        detail = f"tombstone {(find_covering_tombstone(event, ledger.get_targets) or b'').hex()[:12]} covers its body"
        detail += f", which is in {len(other_file_names) + 1} files" if other_file_names else ""
        yield AuditFinding("body-not-erased", detail, event.id.hex(), format_device_id(event.header.author), file_name)


def _add_notices(ledger: KeylessLedger, findings: FindingCollector) -> None:
    """Report forks, cut-off events and unknown kinds. An unknown kind with `MUST_UNDERSTAND` is a fault."""
    event_table = ledger.event_table
    for index, branch_count, is_parent in chains.find_forks(event_table):
        author_type = (
            "device"
            if event_table.authors[event_table.author_indices[index]] in event_table.members.enrolled
            else "recovery key"
        )
        location = f"after seq {event_table.sequence_numbers[index]}" if is_parent else "from its start"
        findings.add_finding(
            event_table.build_finding(
                "fork", f"the {author_type}'s chain has {branch_count} branches {location}", index
            )
        )
    _add_event_findings(
        event_table, findings, "cut-off", ledger.cut_off_mask, lambda _: "its author's revocation does not cover it"
    )

    def describe_kind(index: int) -> str:
        return f"its kind is {event_table.get_event(index).header.kind!r}"

    unknown = ~event_table.select_by_kind(*EVENT_KINDS)
    critical = unknown & event_table.select_by_flags(IS_CRITICAL) & ~ledger.cut_off_mask
    _add_event_findings(event_table, findings, "unknown-kind", unknown & ~critical, describe_kind)
    _add_event_findings(
        event_table,
        findings,
        "newer-format",
        critical,
        lambda index: f"{describe_kind(index)}, which readers must understand",
    )


def check_statement(
    event_table: EventTable, title: str, statement: SignedStatement, findings: FindingCollector
) -> bool:
    """Return whether `statement` is unmodified and belongs to this store, adding any fault to `findings`."""
    if not statement.is_intact:
        findings.add_finding(AuditFinding("tampering", f"the {title} was changed after it was made"))
        return False
    if statement.store_id != event_table.source.store_id:
        findings.add_finding(
            AuditFinding("wrong-store", f"the {title} belongs to another store, {statement.store_id.hex()}")
        )
        return False
    if statement.signer and statement.signer not in event_table.members.enrolled:
        findings.add_finding(
            AuditFinding(
                "unauthorised", f"the {title}'s signer is not enrolled", None, format_device_id(statement.signer)
            )
        )
    return True


def get_signature_info(event_table: EventTable, statement: SignedStatement) -> SignatureInfo:
    """Return the creation time and signer of `statement`."""
    signer = statement.signer
    return SignatureInfo(
        to_datetime(statement.time), format_device_id(signer) if signer else None, signer in event_table.members.revoked
    )


def _check_heads(event_table: EventTable, checkpoint: Checkpoint, findings: FindingCollector) -> None:
    """Report a rollback for each head of `checkpoint` that is missing from the copy."""
    for head, index in zip(
        checkpoint.heads, event_table.find_indices(head.id for head in checkpoint.heads), strict=True
    ):
        if index < 0:
            sequence_numbers = event_table.sequence_numbers[event_table.select_by_author(head.author)]
            chain_description = (
                f"ends at seq {sequence_numbers.max()}" if len(sequence_numbers) else "has no event of that chain"
            )
            detail = f"the checkpoint lists it as seq {head.seq} of its chain; the copy {chain_description}"
            findings.add_finding(AuditFinding("rollback", detail, head.id.hex(), format_device_id(head.author)))
