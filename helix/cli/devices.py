"""The `devices` and `status` commands."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from helix.cli.options import (
    add_common_options,
    is_interactive,
    open_store,
    open_store_or_exit,
    require_confirmation,
    yes_option,
)
from helix.cli.output import format_memory_count, format_short_ids, print_json, sanitize_line, sanitize_output
from helix.cli.recovery_key import KEY_COMMAND_SETTINGS, key_file_option, read_recovery_key, reject_key_argument
from helix.cli.sync import sync_if_linked
from helix.domain.pluralization import format_count

if TYPE_CHECKING:
    from helix.api.store import Helix
    from helix.replication.devices import Member, RevocationReport
    from helix.replication.status import FolderStatus, Status

_MAX_LIST_ITEM_COUNT = 20


def _print_line(line: str) -> None:
    click.echo(sanitize_line(line).rstrip())


def _format_timestamp(timestamp: datetime | None) -> str:
    return "never" if timestamp is None else f"{timestamp:%Y-%m-%d %H:%M} UTC"


def _print_members(members: Sequence[Member], indent: str = "") -> None:
    width = max(len(member.name) for member in members)
    for member in members:
        # Both are upper bounds: the member's clock can be ahead, and a new device received every event just now.
        last_active = min(member.last_active, member.last_heard)
        notes = ["this device" if member.this else f"last active {_format_timestamp(last_active)}"]
        notes += ["revoked"] * member.revoked
        notes += [f"{format_count(member.pending_erasures, 'erasure')} pending"] * bool(member.pending_erasures)
        notes += [f"forked into {member.branches} branches, all kept"] * (member.branches > 1)
        _print_line(f"{indent}{member.id}  {member.name.ljust(width)}  {', '.join(notes)}")


@click.group(invoke_without_command=True)
@add_common_options
@click.pass_context
def devices(context: click.Context, as_json: bool) -> None:
    """List the store's devices, revoke one, or adopt its last writes."""
    if context.invoked_subcommand is None:
        members = open_store().devices()
        if as_json:
            print_json(members)
        else:
            _print_members(members)


@devices.command(context_settings=KEY_COMMAND_SETTINGS)
@click.argument("name")
@click.option("--no-sync-first", is_flag=True, help="Do not pull its latest writes first, as after a theft.")
@key_file_option
@yes_option
@add_common_options
def revoke(name: str, no_sync_first: bool, key_file: Path | None, yes: bool, as_json: bool) -> None:
    """Revoke the device with this NAME or id, and report what data it can still expose."""
    reject_key_argument(name)
    store = open_store()
    # A script confirms by supplying the recovery key, which may occupy its stdin.
    require_confirmation(
        f"Revoke {sanitize_output(name)}? It cannot read new memories, and its new writes will be ignored.",
        yes or not is_interactive(),
    )
    report = store.revoke(name, read_recovery_key(key_file), sync_first=not no_sync_first)
    if as_json:
        print_json(report)
        return
    _print_revocation(report)
    if report.device == store.device:
        _print_line("That is this device. `helix join FOLDER` enrols it again with new keys and keeps its memories.")


def _print_revocation(report: RevocationReport) -> None:
    _print_line(f"Revoked {report.name} ({report.device}). Each device switches to a new key when it syncs.")
    readable = format_memory_count(report.readable)
    _print_line(f"Anyone who unlocks it can still read {readable}, including names and contact data.")
    if report.pending_erasures:
        erasures = format_count(report.pending_erasures, "erasure")
        _print_line(f"It has not confirmed {erasures}, and may still store that data, including secrets.")
    if report.first:
        _print_line("It created the store. It still has the recovery key unless `helix link` there had you save it.")
    _print_line("Rotate these secrets from its vault:" if report.rotate else "No known secret is in its vault.")
    for secret in report.rotate:
        click.echo(f"  {secret.placeholder}  in {format_short_ids(secret.memories[:5])}")
    for failure in report.unsynced:
        _print_line(f"The revocation has not been synced: {failure}")
    _print_line(f"To keep any of its writes that arrive later, run `helix devices adopt {report.device}`.")


@devices.command()
@click.argument("name")
@click.option("--removals", is_flag=True, help="Also apply its forgets and erasures. Unsafe after a theft.")
@click.option("--dry-run", is_flag=True, help="Show the result without applying it.")
@yes_option
@add_common_options
def adopt(name: str, removals: bool, dry_run: bool, yes: bool, as_json: bool) -> None:
    """Keep the writes of the revoked device NAME that its revocation cut off."""
    store = open_store()
    report = store.adopt(name, removals=removals, dry_run=True)
    if not dry_run and (report.adopted or report.removed):
        removal_clause = f", and forget or erase {format_memory_count(len(report.removed))}" if report.removed else ""
        require_confirmation(f"Adopt {format_memory_count(len(report.adopted))}{removal_clause}?", yes)
        report = store.adopt(name, removals=removals)
        sync_if_linked(store)
    if as_json:
        print_json(report)
        return
    _print_memory_ids("Would adopt" if dry_run else "Adopted", report.adopted)
    if report.removed:
        _print_memory_ids("Would remove" if dry_run else "Removed", report.removed)
    if report.left:
        _print_memory_ids("Without --removals, kept", report.left)


def _print_memory_ids(label: str, memory_ids: Sequence[str]) -> None:
    heading = f"{label} {format_memory_count(len(memory_ids))}"
    click.echo(f"{heading}: {format_short_ids(memory_ids[:_MAX_LIST_ITEM_COUNT])}" if memory_ids else heading)


@click.command()
@add_common_options
def status(as_json: bool) -> None:
    """Show this device's memories and folders, the other devices, and pending work."""
    store = open_store_or_exit(as_json, {"store": None, "device": None, "memories": {}, "folders": [], "devices": []})
    store_status = store.status()
    if as_json:
        print_json(vars(store_status) | {"forks": store_status.forks})
        return
    counts = [f"{store_status.memories.get('active', 0):,} visible"]
    counts += [f"{count:,} {name}" for name, count in store_status.memories.items() if name != "active"]
    _print_line(f"Store     {store_status.store}")
    _print_line(f"Device    {store_status.device}, in {store_status.home}")
    _print_line(f"Memories  {', '.join(counts)}; {format_count(store_status.events, 'event')}")
    _print_line("Folders" if store_status.folders else "Folders   none; `helix link FOLDER` adds one")
    for folder in store_status.folders:
        _print_folder_status(folder)
    _print_line("Devices")
    _print_members(store_status.devices, "  ")
    for notice in _format_status_notices(store, store_status):
        _print_line(notice)


def _format_status_notices(store: Helix, store_status: Status) -> Iterator[str]:
    """Yield a line for each condition in `store_status` that is pending or needs the user's action."""
    yield from filter(None, (store_status.upgrade, store_status.scrub))
    if store_status.revoked:
        yield "This device was revoked; `helix join FOLDER` enrols it again and keeps its memories."
    if store_status.holds_recovery_key:
        yield "The recovery key is only on this device; `helix link` or `helix export FILE.dna` prompts you to save it."
    if count := store_status.to_review:
        yield f"Pending in `helix review`: {format_memory_count(count)}."
    if count := store_status.waiting:
        yield f"Waiting for a key, a body or a source: {format_memory_count(count)}."
    if count := store_status.missing_events:
        yield f"Known to exist but not received yet: at least {format_count(count, 'event')}."
    if count := store_status.unopenable:
        yield f"Cannot be decrypted: {format_count(count, 'body', 'bodies')}; sync, or run `helix recover`."
    if store_status.upgrade:
        return
    for member in store_status.devices:
        if member.revoked and (count := len(store.adopt(member, dry_run=True).adopted)):
            yield f"Cut off by a revocation: {format_memory_count(count)}; see `helix devices adopt {member.id}`."


def _print_folder_status(folder: FolderStatus) -> None:
    notes = [
        f"last sync {_format_timestamp(folder.last_sync)}",
        format_count(folder.packs, "pack"),
        f"{folder.bytes / 1e6:,.1f} MB",
    ]
    notes += [f"{format_count(folder.unsent, 'event')} to send"] * bool(folder.unsent)
    notes += [f"{format_count(folder.waiting, 'event')} waiting"] * bool(folder.waiting)
    _print_line(f"  {folder.location}  {', '.join(notes)}")
    lines = [folder.error] if folder.error else []
    lines += [f"{name}: {problem}" for name, problem in folder.problems.items()]
    for line in lines[:_MAX_LIST_ITEM_COUNT]:
        _print_line(f"    {line}")
    if len(lines) > _MAX_LIST_ITEM_COUNT:
        _print_line(f"    and {len(lines) - _MAX_LIST_ITEM_COUNT:,} more; --json lists them all")
