"""The `forget`, `restore` and `erase` commands."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from helix.cli.audit_certificate import add_certificate_options, prepare_certificate_writer
from helix.cli.options import add_common_options, open_store, require_confirmation, yes_option
from helix.cli.output import (
    build_tree_prefixes,
    format_memory_count,
    format_short_id,
    format_short_ids,
    format_single_line,
    print_json,
    sanitize_output,
)
from helix.cli.sync import sync_if_linked
from helix.domain.pluralization import format_count
from helix.erasure.erase import EXTERNAL_COPIES_NOTICE, ErasureReport
from helix.events.errors import InvalidInput, NotFound

if TYPE_CHECKING:
    from helix.api.store import Helix

_MAX_PREVIEW_LINE_COUNT = 200


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@add_common_options
def forget(ids: tuple[str, ...], as_json: bool) -> None:
    """Hide memories now, and erase them after 7 days unless they are restored."""
    forgotten = open_store().forget(*ids)
    if as_json:
        print_json({"forgotten": forgotten})
    else:
        click.echo(f"Forgot {format_memory_count(len(forgotten))}. For 7 days, `helix restore ID` undoes it.")
        prefixes = tuple(prefix.strip().lower() for prefix in ids)
        if duplicate_ids := [memory_id for memory_id in forgotten if not memory_id.startswith(prefixes)]:
            click.echo(f"Duplicates also forgotten: {format_short_ids(duplicate_ids)}")


@click.command()
@click.argument("memory_id", metavar="ID")
@add_common_options
def restore(memory_id: str, as_json: bool) -> None:
    """Restore a forgotten memory. `helix list --forgotten` lists the ids."""
    memory = open_store().restore(memory_id)
    if as_json:
        print_json(memory)
    else:
        click.echo(f"Restored {format_short_id(memory.id)}")


def _format_excerpt(store: Helix, memory_id: str, used_columns: int) -> str:
    with suppress(NotFound):
        return format_single_line(store, store.get(memory_id).text, used_columns=used_columns)
    return "(hidden, or restricted to a group)"


def _print_erasure_preview(store: Helix, preview: ErasureReport, *, err: bool) -> None:
    """Print the memories that would be erased, each with the tree of summaries derived from it."""
    labels = dict.fromkeys(preview.recomputed, "recomputed") | dict.fromkeys(preview.dropped, "dropped")
    labels |= dict.fromkeys(preview.twins, "same text")
    nodes = list(preview.tree())
    prefixes = build_tree_prefixes([depth for depth, _ in nodes])
    printed_ids = set()
    for prefix, (_, memory_id) in zip(prefixes, nodes[:_MAX_PREVIEW_LINE_COUNT], strict=False):
        label = f"[{labels[memory_id]}] " if memory_id in labels else ""
        text = "as above" if memory_id in printed_ids else _format_excerpt(store, memory_id, len(prefix + label) + 10)
        printed_ids.add(memory_id)
        click.echo(f"{prefix}{format_short_id(memory_id)}  {click.style(label, fg='cyan')}{text}", err=err)
    if len(nodes) > _MAX_PREVIEW_LINE_COUNT:
        click.echo(f"and {len(nodes) - _MAX_PREVIEW_LINE_COUNT:,} more; --dry-run --json lists them all", err=err)


def _print_erasure_report(store: Helix, report: ErasureReport) -> None:
    """Print the result of a completed erasure."""
    destroyed = format_count(report.destroyed, "body", "bodies")
    click.echo(f"Erased {format_memory_count(len(report.erased))}: {destroyed} destroyed.")
    for label, ids in (
        ("Duplicates also erased", report.twins),
        ("Recomputed from the remaining sources", report.recomputed),
        ("Dropped because no source remains", report.dropped),
    ):
        if ids:
            click.echo(f"{label}: {format_short_ids(ids)}")
    print_remaining_copies(store, report.scrubbed, report.pending, report.revoked)


def print_remaining_copies(store: Helix, scrubbed: bool, pending: Sequence[str], revoked: Sequence[str]) -> None:
    """Print where erased bodies may remain: unscrubbed files, `pending` and `revoked` devices, and external copies."""
    if not scrubbed and (pending_scrub := store.status().scrub):
        click.echo(sanitize_output(pending_scrub))
    for label, ids in (
        ("Pending until they sync", pending),
        ("Revoked, unreachable, and may still hold a copy", revoked),
    ):
        if ids:
            device_names = (f"{member.name} ({member.id})" for member in store.devices() if member.id in ids)
            click.echo(sanitize_output(f"{label}: {', '.join(device_names)}"))
    click.secho(EXTERNAL_COPIES_NOTICE, dim=True)


def _print_uncertain_matches(store: Helix, ids: Sequence[str], *, err: bool) -> None:
    if ids:
        click.echo("Kept because they may be about a namesake; `helix erase ID` erases one:", err=err)
    for memory_id in ids[:_MAX_PREVIEW_LINE_COUNT]:
        click.echo(f"{format_short_id(memory_id)}  {_format_excerpt(store, memory_id, 10)}", err=err)


@click.command()
@click.argument("arguments", metavar="[ID...]", nargs=-1)
@click.option(
    "--subject", multiple=True, metavar="WHO...", help="Erase one person, by names, emails and phone numbers."
)
@click.option("--scope", help="Erase exactly this scope.")
@click.option("--source", metavar="PATH", help="Erase everything from this file or directory.")
@click.option("--exclude", multiple=True, metavar="ID", help="Do not erase this match. Repeatable.")
@click.option("--dry-run", is_flag=True, help="Only show the preview.")
@add_certificate_options
@yes_option
@add_common_options
def erase(
    arguments: tuple[str, ...],
    subject: tuple[str, ...],
    scope: str | None,
    source: str | None,
    exclude: tuple[str, ...],
    dry_run: bool,
    ref: str | None,
    certificate: str | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Erase memories and everything derived from them. This cannot be undone.

    It shows a preview, asks for confirmation, and erases only what the preview lists. Quote a name:
    --subject "Maria Lopez" maria@example.com
    """
    ids, identifiers = ((), subject + arguments) if subject else (arguments, ())
    if sum(map(bool, (ids, identifiers, scope is not None, source is not None))) != 1 or (ids and exclude):
        raise click.UsageError("Pass either ids or one of --subject, --scope and --source. Ids take no --exclude.")
    if sum(identifier.isalpha() for identifier in identifiers) > 1 and any(map(str.isalpha, arguments)):
        raise click.UsageError(
            'Quote a name of several words: --subject "Maria Lopez". For a nickname, repeat --subject.'
        )
    store = open_store()
    write_certificate = prepare_certificate_writer(store, ref, certificate, *identifiers)
    if not ids:
        sync_if_linked(store)  # otherwise the match would miss memories that are only in the folder
    report: ErasureReport
    uncertain_ids: Sequence[str] = ()
    if identifiers:
        report = store.erase_subject(*identifiers, exclude=exclude, dry_run=True)
        uncertain_ids = report.uncertain
    elif scope is not None:
        report = store.erase_scope(scope, exclude=exclude, dry_run=True)
    elif source is not None:
        report = store.erase_source(source, exclude=exclude, dry_run=True)
    else:
        report = store.erase(*ids, dry_run=True)
    if not as_json or not (yes or dry_run):
        _print_erasure_preview(store, report, err=as_json)
        _print_uncertain_matches(store, uncertain_ids, err=as_json)
        if not report.erased:
            click.echo("No memory here matches.", err=as_json)
    # Another device may have matches for a subject even if this one has none.
    should_erase = not dry_run and bool(
        report.erased or (identifiers and (report.pending or store.folders() or certificate))
    )
    if should_erase:
        question = f"Erase {format_memory_count(len(report.erased))} on every device, permanently?"
        require_confirmation(
            question if report.erased else "Record the erasure, so that other devices look for their own matches?", yes
        )
        if identifiers:
            report = store.erase_subject(*identifiers, exclude=exclude, only=report.erased)
        else:
            report = replace(store.erase(*report.erased, twins=False), twins=report.twins)
    with ExitStack() as stack:  # callbacks run in reverse order, and each runs even if an earlier step fails
        if as_json:
            stack.callback(print_json, report if dry_run else replace(report, dry_run=False))
        elif should_erase:
            stack.callback(_print_erasure_report, store, report)
        if should_erase:
            stack.callback(sync_if_linked, store)
            write_certificate(report)
    if not should_erase and certificate is not None and not dry_run:
        raise InvalidInput("nothing matches, so there is no erasure to certify; check the scope or the source")
