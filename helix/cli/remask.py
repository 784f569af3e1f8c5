"""The `rescan` and `secrets` commands."""

import shlex
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import click

from helix.cli.options import (
    add_common_options,
    is_interactive,
    open_store,
    open_store_or_exit,
    read_text_argument,
    require_confirmation,
    yes_option,
)
from helix.cli.output import (
    format_memory_count,
    format_short_ids,
    format_single_line,
    print_json,
    sanitize_output,
    show_progress,
)
from helix.cli.remove import print_remaining_copies
from helix.cli.sync import sync_if_linked
from helix.domain.pluralization import format_count
from helix.events.errors import InvalidInput

if TYPE_CHECKING:
    from helix.api.store import Helix

_MAX_LIST_ITEM_COUNT = 5

_dry_run_option = click.option("--dry-run", is_flag=True, help="Only show what would change.")


def _format_kind_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {kind}" for kind, count in sorted(counts.items()))


@click.command()
@_dry_run_option
@add_common_options
def rescan(dry_run: bool, as_json: bool) -> None:
    """Apply the current detectors and policy to every stored version, and erase the old bodies on every device."""
    from helix.remasking.rescan import RescanReport

    empty_report = RescanReport(scanned=0, changed=(), masked={}, unmasked={}, scrubbed=not dry_run, dry_run=dry_run)
    store = open_store_or_exit(as_json, empty_report)
    with show_progress("Rescanning", "memories") as progress:
        report = store.rescan(dry_run=dry_run, progress=progress)
    if report.changed and not dry_run:
        sync_if_linked(store)
    if as_json:
        print_json(report)
        return
    verb = "would change" if dry_run else "changed"
    click.echo(f"Scanned {format_memory_count(report.scanned)}: {len(report.changed):,} {verb}.")
    for label, counts in (("Masked", report.masked), ("Unmasked", report.unmasked)):
        if counts:
            click.echo(f"{label}: {_format_kind_counts(counts)}")
    if report.changed and not dry_run:
        print_remaining_copies(store, report.scrubbed, report.pending, report.revoked)


@click.group(invoke_without_command=True)
@add_common_options
@click.pass_context
def secrets(context: click.Context, as_json: bool) -> None:
    """List the detected secrets with their kind, date, source and memories, but never their values."""
    if context.invoked_subcommand:
        return
    store = open_store_or_exit(as_json, [])
    detected_secrets = store.secrets()
    if as_json:
        print_json(detected_secrets)
        return
    for secret in detected_secrets:
        vault_status = "original on this device" if secret.in_vault else "no original here"
        click.echo(f"{secret.placeholder}  {click.style(f'{secret.first_seen:%Y-%m-%d} · {vault_status}', dim=True)}")
        omitted_count = len(secret.memories) - _MAX_LIST_ITEM_COUNT
        suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
        click.echo(f"  in {format_short_ids(secret.memories[:_MAX_LIST_ITEM_COUNT])}{suffix}")
        for source in secret.sources[:_MAX_LIST_ITEM_COUNT]:
            click.echo(f"  from {format_single_line(store, source, used_columns=7)}")
    if not detected_secrets:
        click.echo("No secrets were detected.")


@secrets.command()
@_dry_run_option
@yes_option
@add_common_options
def purge(dry_run: bool, yes: bool, as_json: bool) -> None:
    """Mask a secret everywhere and destroy its original. The memories that contain it are kept.

    The secret is read from a hidden prompt, or from standard input.
    """
    value = click.prompt("Secret", hide_input=True, err=True) if is_interactive() else read_text_argument(())
    if not value.strip():
        raise InvalidInput("no secret was given; type it at the prompt, or pipe it in")
    store = open_store()
    if is_interactive() and not (dry_run or yes) and (count := len(store.purge_secret(value, dry_run=True).memories)):
        require_confirmation(f"It occurs in {format_memory_count(count)}. Destroy it permanently?", yes)
    report = store.purge_secret(value, dry_run=dry_run)
    if not dry_run:
        sync_if_linked(store)
    if as_json:
        print_json(report)
        return
    originals = format_count(report.originals, "original")
    if not report.memories and not report.originals:
        click.echo("No memory contains that value" + ("." if dry_run else "; from now on it is masked on this device."))
    elif dry_run:
        click.echo(f"It occurs in {format_memory_count(len(report.memories))}; {originals} would be destroyed.")
    else:
        click.echo(f"Purged from {format_memory_count(len(report.memories))}; {originals} destroyed.")
        print_remaining_copies(store, report.scrubbed, report.pending, report.revoked)
    _print_other_purge_commands(store, report.repeat_on)
    click.secho(report.advice, bold=True)


def _print_other_purge_commands(store: Helix, device_ids: Sequence[str]) -> None:
    """Print the purge command for each device in `device_ids` and for every other home on this machine."""
    from helix.api.homes import has_store, resolve_home_path
    from helix.config.routes import list_routes

    members = [member for member in store.devices() if member.id in device_ids]
    lines = [f"on {member.name} ({member.id}): helix secrets purge" for member in members]
    homes = {resolve_home_path(path).resolve() for path in (None, *list_routes().values()) if has_store(path)}
    other_homes = sorted(homes - {store.home.resolve()})
    lines += [f"here: helix --home {shlex.quote(str(home))} secrets purge" for home in other_homes]
    if lines:
        click.echo("Any other device or store that saw the value keeps its own original. Purge it there too:")
    for line in lines:
        click.echo(f"  {sanitize_output(line)}")
