"""Erasure certificates: a device's signed statement of its tombstones and their cascade, by id only."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from helix.audit.erasures import AuditedErasure, ErasureTracker
from helix.audit.findings import AuditFinding, FindingCollector
from helix.audit.ledger import KeylessLedger
from helix.audit.statements import SignedStatement, TextOrPath, read_statement, serialize_statement
from helix.audit.verification import check_statement
from helix.events.errors import Blocked, InvalidInput
from helix.events.event import format_device_id
from helix.events.placeholders import split_normalized_words
from helix.masking.originals import find_known_values
from helix.storage.workspace import Workspace

if TYPE_CHECKING:
    from helix.erasure.erase import ErasureReport

_TICKET_PATTERN = r"[A-Za-z0-9#](?: ?[A-Za-z0-9#._/:-]){0,63}"
_MEMORY_ID_PATTERN = "[0-9a-f]{32}"
_FIELD_PATTERNS = {
    "ref": _TICKET_PATTERN,
    "tombstone": "[0-9a-f]{64}",
    "erased": _MEMORY_ID_PATTERN,
    "derived": f"{_MEMORY_ID_PATTERN} {_MEMORY_ID_PATTERN}",
}


def validate_ticket(workspace: Workspace, ref: str, identifiers: Iterable[str] = ()) -> str:
    """Return `ref` with normalized whitespace. Raise `InvalidInput` if it is malformed or contains personal data.

    A certificate outlives the erasure, so its ticket must not identify anyone. `identifiers` are those of the person to
    be erased, which the detectors may not recognise.
    """
    from helix.masking.masker import Masker
    from helix.privacy.policy import Policy

    ref = " ".join(ref.split())
    if not re.fullmatch(_TICKET_PATTERN, ref):
        raise InvalidInput(
            "a ticket must be 1 to 64 letters, digits or #._/:- characters; use a number such as DSR-1042"
        )
    # Use at least the default policy, however permissive the store's is.
    masker = Masker(workspace, Policy().strictest(workspace.policy))
    ref_words = " ".join(re.findall("[A-Za-z]+", ref))  # "maria-lopez" is also checked as "maria lopez"
    try:
        is_detected = any(masked.originals for masked in masker.mask_texts([ref, ref_words]))
        is_personal = is_detected or bool(find_known_values(workspace.storage, ref_words))
    except Blocked:
        is_personal = True
    if is_personal or any(_contains_identifier(ref, identifier) for identifier in identifiers):
        raise InvalidInput("the ticket looks like personal data, which a certificate must not store; use a case number")
    return ref


def _contains_identifier(ref: str, identifier: str) -> bool:
    """Return whether `ref` contains `identifier`, ignoring separators, or, if that is a name, one of its words."""
    ref_words, identifier_words = split_normalized_words(ref), split_normalized_words(identifier)
    joined_identifier = "".join(identifier_words)
    if len(joined_identifier) > 2 and joined_identifier in "".join(ref_words):
        return True
    is_name = joined_identifier.isalpha() and "@" not in identifier
    return is_name and any(len(word) > 2 and word in ref_words for word in identifier_words)


def _format_cascade_edges(cascade: Mapping[str, Iterable[str]]) -> list[str]:
    """Return the values of the `derived` field, "SOURCE_ID SUMMARY_ID", ordered by source."""
    return [f"{source_id} {summary_id}" for source_id in sorted(cascade) for summary_id in cascade[source_id]]


def serialize_certificate(workspace: Workspace, report: ErasureReport, ref: str | None) -> str:
    """Return the signed certificate for `report`, an erasure performed by this device, with the ticket `ref`."""
    if not report.tombstones:
        raise InvalidInput("the report has no tombstones, so it is a preview or erased nothing; run the erasure first")

    def iter_fields() -> Iterator[tuple[str, str]]:
        if ref is not None:
            yield "ref", validate_ticket(workspace, ref)
        yield from (("tombstone", tombstone) for tombstone in report.tombstones)
        yield from (("erased", memory) for memory in sorted(report.erased))
        yield from (("derived", edge) for edge in _format_cascade_edges(report.cascade))

    log = workspace.storage.log
    return serialize_statement("certificate", log.store_id, log.get_time_microseconds(), iter_fields(), log.keys)


def read_certificate(text_or_path: TextOrPath) -> SignedStatement:
    """Parse a certificate from its text or its file. `check_certificate` verifies it."""
    certificate = read_statement("certificate", text_or_path, _FIELD_PATTERNS)
    if certificate.signer is None or not certificate.values["tombstone"] or len(certificate.values["ref"]) > 1:
        raise InvalidInput("a certificate needs a signer, a tombstone and at most one ref; use an unmodified copy")
    return certificate


def check_certificate(
    ledger: KeylessLedger, erasures: ErasureTracker, certificate: SignedStatement, findings: FindingCollector
) -> AuditedErasure | None:
    """Return the erasure that `certificate` states, or add to `findings` and return None if the log disagrees."""
    if not check_statement(ledger.event_table, "certificate", certificate, findings):
        return None
    tombstones = []
    for tombstone_id in map(bytes.fromhex, certificate.values["tombstone"]):
        if tombstone := erasures.tombstones.get(tombstone_id):
            tombstones.append(tombstone)
        elif ledger.event_table.find_indices([tombstone_id])[0] < 0:
            message = "the certificate names this tombstone, which is not in the copy"
            findings.add_finding(AuditFinding("gap", message, tombstone_id.hex()))
        else:
            message = "the certificate names this event, which is no valid tombstone"
            findings.add_finding(AuditFinding("unauthorised", message, tombstone_id.hex()))
    if len(tombstones) < len(certificate.values["tombstone"]):
        return None

    erasure = erasures.evaluate_erasure(tombstones, next(iter(certificate.values["ref"]), None))
    authors = {tombstone.header.author for tombstone in tombstones}
    # The log's cascade can be larger: another device may have summarised a memory concurrently with its erasure.
    cascade_edges = set(_format_cascade_edges(erasure.cascade))
    checks = {
        "its signer did not write its tombstones": authors == {certificate.signer},
        "its memories are not those of its tombstones": set(certificate.values["erased"]) == set(erasure.erased),
        "its cascade is not in the log": cascade_edges.issuperset(certificate.values["derived"]),
    }
    failures = [message for message, has_passed in checks.items() if not has_passed]
    signer = format_device_id(certificate.signer or b"")
    for message in failures:
        findings.add_finding(AuditFinding("tampering", f"the certificate is invalid: {message}", device=signer))
    return None if failures else erasure
