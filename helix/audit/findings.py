"""The faults and notices that an audit reports, and the exit code of each outcome, as listed in docs/audit.md."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice

# Most severe first, because one fault often causes lesser ones: a modified header also leaves a gap.
FAULTS: dict[str, tuple[int, str]] = {
    "wrong-store": (10, "This is not the store that was expected."),
    "tampering": (11, "Data was changed after it was signed."),
    "damaged": (12, "A file cannot be read, so its contents are unknown."),
    "newer-format": (13, "A member wrote data in a format that this version cannot verify; upgrade Helix."),
    "rollback": (14, "Events listed in the checkpoint are missing: the copy was truncated or rolled back."),
    "unauthorised": (15, "Events were signed by a key that is not enrolled to write them."),
    "gap": (16, "Events are missing: they were removed, or have not arrived yet."),
    "body-missing": (17, "Content is missing, and no erasure accounts for it."),
    "body-not-erased": (18, "Content that was erased is still in this copy."),
}
ERASURE_OUTCOMES: dict[str, tuple[int, str]] = {
    "pending": (20, "The erasure is incomplete: a device's receipt, a summary or a later match is pending."),
    "unconfirmed": (21, "A device that could read the content was revoked before it confirmed the erasure."),
}
NOTICES = {
    "fork": "A chain branches, as after a restored backup or two joins at once. Both branches are valid.",
    "cut-off": "A revoked device wrote these after the chain heads listed in its revocation. They have no effect.",
    "unknown-kind": "These events are of a kind that this version does not know. They were checked like any other.",
    "not-checked": "These entries of the folder are not packs of this store, so their contents were not checked.",
}
CAUSE_DESCRIPTIONS = {cause: description for cause, (_, description) in (FAULTS | ERASURE_OUTCOMES).items()} | NOTICES
MAX_FINDINGS_PER_CAUSE = 200


def select_outcome(causes: Container[str]) -> str:
    """Return the most severe fault or erasure outcome in `causes`, or "ok" if there is none."""
    return next((cause for cause in FAULTS | ERASURE_OUTCOMES if cause in causes), "ok")


def get_exit_code(outcome: str) -> int:
    """Return the process exit code for `outcome`."""
    return 0 if outcome == "ok" else (FAULTS | ERASURE_OUTCOMES)[outcome][0]


@dataclass(frozen=True)
class AuditFinding:
    """One fault or notice, with the event, device and file that it concerns, if known."""

    cause: str
    detail: str
    event: str | None = None
    device: str | None = None
    file: str | None = None


@dataclass
class FindingCollector:
    """Counts all findings but lists only `MAX_FINDINGS_PER_CAUSE` of each cause, to bound the size of a result."""

    counts: Counter[str] = field(default_factory=Counter)
    listed_findings: list[AuditFinding] = field(default_factory=list)

    def add_finding(self, finding: AuditFinding) -> None:
        """Record one finding."""
        self.add_findings(finding.cause, 1, [finding])

    def add_findings(self, cause: str, count: int, findings: Iterable[AuditFinding]) -> None:
        """Record `count` findings of `cause`. Only those that will be listed are consumed from `findings`."""
        if count:
            self.listed_findings += islice(findings, max(0, MAX_FINDINGS_PER_CAUSE - self.counts[cause]))
            self.counts[cause] += count

    def get_findings(self, causes: Iterable[str]) -> tuple[AuditFinding, ...]:
        """Return the listed findings of `causes`, in the order of `causes`."""
        return tuple(finding for cause in causes for finding in self.listed_findings if finding.cause == cause)


@dataclass(frozen=True)
class SignatureInfo:
    """The creation time and signing device of a checkpoint or certificate. `signer` is None if it is unsigned."""

    time: datetime
    signer: str | None
    signer_revoked: bool


@dataclass(frozen=True, kw_only=True)
class Verification:
    """The result of `verify`. `outcome` is "ok" or the most severe cause in `faults`; `notices` do not affect it.

    `counts` has the number of findings by cause, of which the first 200 are listed. `limits` states what the check
    could not establish.
    """

    ok: bool
    outcome: str
    exit_code: int
    store: str
    events: int
    files: int
    devices: int
    bodies: int
    destroyed: int
    counts: Mapping[str, int]
    faults: tuple[AuditFinding, ...]
    notices: tuple[AuditFinding, ...]
    checkpoint: SignatureInfo | None
    limits: tuple[str, ...]

    def __bool__(self) -> bool:
        return self.ok
