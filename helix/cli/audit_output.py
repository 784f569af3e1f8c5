"""Text output of the audit commands. Event kinds and file names come from an untrusted copy, so they are sanitized."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

import click

from helix.cli.output import (
    build_tree_prefixes,
    format_memory_count,
    format_short_id,
    format_single_line,
    sanitize_output,
)
from helix.domain.pluralization import format_count

if TYPE_CHECKING:
    from helix.api.store import Helix
    from helix.audit.erasures import AuditedErasure, ErasureCheck
    from helix.audit.findings import AuditFinding, SignatureInfo, Verification
    from helix.audit.log_entries import AuditLogEntry, Provenance
    from helix.audit.replay import Replay

_MAX_LIST_ITEM_COUNT = 10
_MAX_ERASURE_COUNT = 50


def _sanitize_field(text: str) -> str:
    """Sanitize `text`, including its newlines, so that it cannot forge a line of output."""
    return sanitize_output(text).replace("\n", "\ufffd")


def _format_timestamp(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S}"


def _format_outcome(outcome: str, success_message: str) -> str:
    from helix.audit.findings import CAUSE_DESCRIPTIONS, ERASURE_OUTCOMES

    if outcome == "ok":
        return f"{click.style('OK', fg='green', bold=True)}  {success_message}"
    label, color = (outcome.upper(), "yellow") if outcome in ERASURE_OUTCOMES else (f"FAILED: {outcome}", "red")
    return f"{click.style(label, fg=color, bold=True)}  {CAUSE_DESCRIPTIONS[outcome]}"


def _format_findings(findings: Sequence[AuditFinding], counts: Mapping[str, int]) -> Iterable[str]:
    """Yield a heading for each cause in `counts`, followed by its first findings."""
    from helix.audit.findings import CAUSE_DESCRIPTIONS

    for cause, count in counts.items():
        yield f"\n{click.style(cause, bold=True)} ({count:,}): {CAUSE_DESCRIPTIONS[cause]}"
        for finding in [finding for finding in findings if finding.cause == cause][:_MAX_LIST_ITEM_COUNT]:
            location = [f"event {finding.event[:12]}"] if finding.event else []
            location += [f"by {finding.device}"] if finding.device else []
            location += [f"in {finding.file}"] if finding.file else []
            yield _sanitize_field(f"  {' '.join(location)}{': ' if location else ''}{finding.detail}")
        if count > _MAX_LIST_ITEM_COUNT:
            yield f"  and {count - _MAX_LIST_ITEM_COUNT:,} more; see --json"


def _format_signature_info(title: str, signature: SignatureInfo) -> str:
    suffix = ", since revoked" if signature.signer_revoked else ""
    signer = f"by {signature.signer}{suffix}" if signature.signer else "not signed"
    return f"{title} of {_format_timestamp(signature.time)} UTC, {signer}"


def print_verification(result: Verification, err: bool = False) -> None:
    """Print the outcome, then each cause with its first findings. `err` selects stderr."""
    lines = [
        _format_outcome(result.outcome, "Every signature, link and body is valid."),
        f"Store {result.store}: {format_count(result.events, 'event')} in {format_count(result.files, 'file')}, "
        f"{format_count(result.devices, 'device')}, {format_count(result.destroyed, 'body', 'bodies')} destroyed",
        *([_format_signature_info("Checkpoint", result.checkpoint)] if result.checkpoint else []),
        *_format_findings((*result.faults, *result.notices), result.counts),
        "",
        *(click.style(limit, dim=True) for limit in result.limits),
    ]
    click.echo("\n".join(lines), err=err)


def _format_log_entry(entry: AuditLogEntry) -> str:
    memory = format_short_id(entry.memories[0]) if len(entry.memories) == 1 else " " * 8
    notes = [f"body {entry.body}"] * (entry.body not in (None, "present"))
    notes += ["cut off"] * entry.cut_off + ["backdated"] * entry.backdated
    kind = _sanitize_field(entry.kind).ljust(7)
    description = _sanitize_field(entry.what)
    columns = [_format_timestamp(entry.time), entry.id[:12], entry.device[:8], kind, memory, description]
    return "  ".join(columns) + (click.style(f"  [{', '.join(notes)}]", fg="cyan") if notes else "")


def print_log(entries: Iterable[AuditLogEntry], provenance: Provenance | None) -> None:
    """Print one line per event, then the trees of sources and derived memories if `provenance` is set."""
    click.secho(f"{'time (UTC)':<21}{'event':<14}{'device':<10}{'kind':<9}memory", dim=True)
    for entry in entries:
        click.echo(_format_log_entry(entry))
    if provenance is None:
        return
    for heading, relatives in (("Sources", provenance.sources), ("Derived memories", provenance.derived)):
        click.echo(f"\n{heading}:" + ("" if relatives else " none"))
        if relatives:
            click.echo(f"{format_short_id(provenance.id)}  {provenance.status}")
        prefixes = build_tree_prefixes([relative.depth for relative in relatives])
        for prefix, relative in zip(prefixes, relatives, strict=True):
            click.echo(f"{prefix}{format_short_id(relative.id)}  {relative.status}")


def print_replay(state: Replay, at_microseconds: int | None, store: Helix | None) -> None:
    """Print each memory, then the totals and the digest last, so that they stay on screen. Text requires `store`."""
    from helix.domain.timestamps import to_datetime

    for memory in state.memories:
        line = f"{memory.status:<11}"
        if memory.written and memory.device:
            line += f"  {_format_timestamp(memory.written)}  {memory.device[:8]}  {memory.origin:<5}"
        line += f"  from {format_count(len(memory.sources), 'source')}" if memory.sources else ""
        line += "  [pinned]" * memory.pinned + "  [erased since]" * memory.erased_since
        if store and memory.text:
            line += f"  {format_single_line(store, memory.text, used_columns=len(line) + 12)}"
        click.echo(f"{format_short_id(memory.id)}  {line}".rstrip())
    if state.backdated:
        click.secho("\nBackdated: these are dated before an event that their author already had.", bold=True)
        for entry in state.backdated[:_MAX_LIST_ITEM_COUNT]:
            click.echo(_format_log_entry(entry))
        if len(state.backdated) > _MAX_LIST_ITEM_COUNT:
            click.echo(f"and {len(state.backdated) - _MAX_LIST_ITEM_COUNT:,} more; --json lists them all")
    click.echo()
    for device in state.devices:
        revoked = f", revoked {_format_timestamp(device.revoked)}" if device.revoked else ""
        click.echo(f"Device {device.id}: enrolled {_format_timestamp(device.enrolled)}{revoked}")
    counts = ", ".join(f"{count:,} {status}" for status, count in state.counts.items())
    time_limit = "" if at_microseconds is None else f" up to {_format_timestamp(to_datetime(at_microseconds))} UTC"
    totals = f"{format_memory_count(len(state.memories))} from {format_count(state.events, 'event')}{time_limit}"
    click.echo(f"{totals}: {counts}" if counts else totals)
    click.echo(f"Digest {state.digest}")


def _format_erasure(erasure: AuditedErasure) -> Iterable[str]:
    title = click.style(f"Erasure {erasure.ref or erasure.tombstones[0][:12]}", bold=True)
    yield f"\n{title}, {_format_timestamp(erasure.time)} UTC, by {erasure.device}: {erasure.outcome}"
    destroyed = format_count(erasure.destroyed, "body", "bodies")
    yield f"  {erasure.extent}: {destroyed} destroyed, {erasure.remaining:,} remaining"
    pending_first = sorted(erasure.summaries.items(), key=lambda item: item[1] != "pending")
    for summary_id, status in pending_first[:_MAX_LIST_ITEM_COUNT]:
        yield f"  summary {format_short_id(summary_id)}: {status}"
    if len(erasure.summaries) > _MAX_LIST_ITEM_COUNT:
        yield f"  and {format_count(len(erasure.summaries) - _MAX_LIST_ITEM_COUNT, 'more summary', 'more summaries')}"
    if erasure.hidden:
        yield f"  {format_memory_count(len(erasure.hidden))} that other devices matched: hidden, and not yet erased"
    for device in erasure.devices:
        timestamp = f" {_format_timestamp(device.time)}" if device.time else ""
        yield f"  device {device.device}: {device.status}{timestamp}"


def print_erasure_check(check: ErasureCheck) -> None:
    """Print the outcome, each erasure, and what an audit cannot prove."""
    success_message = "The bodies are destroyed, the summaries are updated, and every device has confirmed."
    click.echo(_format_outcome(check.outcome, success_message if check.erasures else "The log contains no erasure."))
    lines = [_format_signature_info("Certificate", check.certificate)] if check.certificate else []
    lines += _format_findings(check.faults, Counter(fault.cause for fault in check.faults))
    listed_erasures = sorted(check.erasures, key=lambda erasure: erasure.outcome != "ok")[-_MAX_ERASURE_COUNT:]
    if len(listed_erasures) < len(check.erasures):
        lines.append(f"\n{len(check.erasures) - len(listed_erasures):,} erasures are omitted; --json lists them all")
    lines += (line for erasure in listed_erasures for line in _format_erasure(erasure))
    lines += ["\nThis cannot prove:", *(click.style(f"- {limit}", dim=True) for limit in check.cannot_prove)]
    click.echo("\n".join(lines))
