"""The HTML report: one page of bounded size, with no script and no external asset.

Kinds, methods, file names and device names come from the untrusted copy, so the template escapes every value.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from helix.audit import chains
from helix.audit.diagrams import build_cascade_diagram, build_timeline_diagram
from helix.audit.erasures import UNPROVABLE_CLAIMS, AuditedErasure
from helix.audit.event_table import BooleanMask
from helix.audit.findings import CAUSE_DESCRIPTIONS, FAULTS, AuditFinding, Verification, get_exit_code, select_outcome
from helix.audit.ledger import KeylessLedger
from helix.audit.log_entries import AuditLogEntry, iter_log_entries
from helix.audit.replay import get_enrolled_devices, resolve_all_memories
from helix.domain.pluralization import format_count
from helix.domain.timestamps import to_datetime
from helix.events.crdt.merge import MemoryState
from helix.events.event import format_device_id
from helix.events.placeholders import KINDS_BY_CLASS

_MAX_TABLE_ROW_COUNT = 25
_MAX_ERASURE_DIAGRAM_COUNT = 12
_MAX_LISTED_ERASURE_COUNT = 200
_UNCONFIRMED_STATUSES = ("pending", "revoked and unconfirmed")
_DATA_CLASS_BY_KIND = {kind: name for name, kinds in KINDS_BY_CLASS.items() for kind in kinds}


@dataclass(frozen=True)
class AuditReport:
    """The page and its verdict. `ok` is true if the copy and certificates verify, even if erasures are incomplete."""

    html: str
    verdict: str
    ok: bool
    outcome: str
    exit_code: int


@dataclass(frozen=True)
class _LogExcerpt:
    """The latest `entries` that match a filter, and the number of all matches."""

    total_count: int
    entries: list[AuditLogEntry]


def render_report(
    ledger: KeylessLedger,
    verification: Verification,
    erasures: Sequence[AuditedErasure],
    certificate_faults: Sequence[AuditFinding],
    device_names: Mapping[bytes, str],
    now: int,
) -> AuditReport:
    """Render the results of an audit. `device_names` is empty unless the audit has a member's keys."""
    event_table = ledger.event_table
    counts = Counter(verification.counts) + Counter(fault.cause for fault in certificate_faults)
    outcome = select_outcome(counts)
    findings = (*verification.faults, *certificate_faults, *verification.notices)
    incomplete_erasures = [erasure for erasure in erasures if erasure.outcome != "ok"]
    verdict = _describe_outcome(outcome, erasures, incomplete_erasures)
    statistics = _MemoryStatistics(ledger)
    digest = resolve_all_memories(ledger, statistics.add_state)

    labels = {format_device_id(author): "Recovery key" for author in event_table.authors}
    for ordinal, (key, member) in enumerate(get_enrolled_devices(ledger).items(), 1):
        labels[member.id] = device_names.get(key, f"Device {ordinal}")
    # Incomplete erasures come first, then requested ones, then expiries; newest first within each group.
    ranked_erasures = sorted(
        erasures,
        key=lambda erasure: (erasure.outcome != "ok", erasure.reason != "expiry", bool(erasure.ref), erasure.time),
        reverse=True,
    )
    detailed_erasures = [
        erasure for erasure in ranked_erasures if erasure.outcome != "ok" or erasure.reason != "expiry"
    ][:_MAX_ERASURE_DIAGRAM_COUNT]

    def build_excerpt(mask: BooleanMask) -> _LogExcerpt:
        indices = np.flatnonzero(mask)
        latest_indices = indices[np.argsort(-event_table.timestamps[indices], kind="stable")][:_MAX_TABLE_ROW_COUNT]
        return _LogExcerpt(len(indices), list(iter_log_entries(ledger, latest_indices.tolist())))

    page = _load_template().render(
        source_name=event_table.source.name,
        now=to_datetime(now),
        verdict=verdict,
        outcome=outcome,
        verification=verification,
        cause_descriptions=CAUSE_DESCRIPTIONS,
        counts=counts,
        faults=[cause for cause in FAULTS if counts[cause]],
        findings={
            cause: [finding for finding in findings if finding.cause == cause][:_MAX_TABLE_ROW_COUNT]
            for cause in counts
        },
        device_labels=labels,
        members=list(get_enrolled_devices(ledger).values()),
        status_counts=statistics.status_counts,
        digest=digest,
        timelines=build_timeline_diagram(ledger, now),
        erasures=erasures,
        incomplete_erasures=incomplete_erasures,
        unconfirmed_counts=Counter(
            (confirmation.device, confirmation.status)
            for erasure in incomplete_erasures
            for confirmation in erasure.devices
            if confirmation.status in _UNCONFIRMED_STATUSES
        ),
        pending_summary_count=len(
            {
                summary
                for erasure in incomplete_erasures
                for summary, status in erasure.summaries.items()
                if status == "pending"
            }
        ),
        pending_match_count=len({memory for erasure in incomplete_erasures for memory in erasure.hidden}),
        detailed_erasures=[(erasure, build_cascade_diagram(erasure)) for erasure in detailed_erasures],
        listed_erasures=ranked_erasures[len(detailed_erasures) :][:_MAX_LISTED_ERASURE_COUNT],
        redactions=statistics.list_redaction_counts(),
        policies=build_excerpt(event_table.select_by_kind("policy") & ~ledger.cut_off_mask),
        reveals=build_excerpt(event_table.select_by_kind("reveal")),
        backdated=build_excerpt(chains.select_backdated_events(event_table)),
        cannot_prove=UNPROVABLE_CLAIMS,
    )
    return AuditReport(page, verdict, outcome == "ok", outcome, get_exit_code(outcome))


def _describe_outcome(
    outcome: str, erasures: Sequence[AuditedErasure], incomplete_erasures: Sequence[AuditedErasure]
) -> str:
    if outcome != "ok":
        return "This copy does not pass verification."
    if incomplete_erasures:
        subject = format_count(len(incomplete_erasures), "erasure is", "erasures are")
        return f"The log is intact, but {subject} not complete."
    return "The log is intact" + (", and every erasure is complete." if erasures else ".")


class _MemoryStatistics:
    """Counts of memories by status, and of masked values in visible memories by kind."""

    def __init__(self, ledger: KeylessLedger) -> None:
        self._ledger = ledger
        self.status_counts: Counter[str] = Counter()
        self._value_counts_by_kind: Counter[str] = Counter()
        self._memory_counts_by_kind: Counter[str] = Counter()

    def add_state(self, state: MemoryState) -> None:
        self.status_counts[state.status] += 1
        if state.visible_version is None:
            return
        body_event, events = state.visible_version.body_events[-1], self._ledger.get_events(state.memory)
        redacts = (event for event in events if event.header.kind == "redact" and event.header.prev == body_event.id)
        if (
            redact := body_event if body_event.header.kind == "redact" else next(redacts, None)
        ) and redact.public.counts:
            self._value_counts_by_kind.update(redact.public.counts)
            self._memory_counts_by_kind.update(redact.public.counts.keys())

    def list_redaction_counts(self) -> list[tuple[str, str, int, int]]:
        """Return (kind, data class, value count, memory count) for the most frequent kinds."""
        kinds = self._value_counts_by_kind.most_common(2 * _MAX_TABLE_ROW_COUNT)
        return [
            (kind, _DATA_CLASS_BY_KIND.get(kind, "own"), count, self._memory_counts_by_kind[kind])
            for kind, count in kinds
        ]


def _load_template() -> jinja2.Template:
    def format_date(time: datetime) -> str:
        return f"{time.day} {time:%b %Y}"

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "data"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters: dict[str, Any] = {
        "format_date": format_date,
        "format_timestamp": lambda time: f"{format_date(time)}, {time:%H:%M}",
        "format_count": format_count,
        "format_number": "{:,}".format,
    }
    environment.filters.update(filters)
    return environment.get_template("report.html")
