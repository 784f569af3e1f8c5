"""The `link`, `unlink`, `join`, `recover`, `sync` and `export` commands."""

import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from helix.cli.options import add_common_options, get_selected_home, open_store
from helix.cli.output import format_memory_count, print_json, sanitize_line, sanitize_output, show_progress
from helix.cli.recovery_key import (
    KEY_COMMAND_SETTINGS,
    check_key_file,
    ensure_recovery_key_saved,
    key_file_option,
    read_recovery_key,
    reject_key_argument,
    save_key_option,
)
from helix.domain.pluralization import format_count
from helix.events.errors import FolderError, HelixError, InvalidInput

if TYPE_CHECKING:
    from helix.api.store import Helix
    from helix.events.progress import ProgressCallback, StageProgressCallback
    from helix.replication.sync import SyncReport

_MAX_MESSAGE_COUNT = 20


@contextmanager
def _show_stage_progress() -> Iterator[StageProgressCallback]:
    """Yield a callback that draws one progress bar per stage, and closes the previous stage's bar."""
    callbacks_by_stage: dict[str, ProgressCallback] = {}
    with ExitStack() as stack:

        def update_progress(stage: str, completed: int, total: int) -> None:
            if stage not in callbacks_by_stage:
                stack.close()
                callbacks_by_stage.clear()
                callbacks_by_stage[stage] = stack.enter_context(show_progress(stage, "steps"))
            callbacks_by_stage[stage](completed, total)

        yield update_progress


def _print_stderr_line(line: str) -> None:
    click.echo(sanitize_line(line), err=True)


def _print_messages(messages: Sequence[str]) -> None:
    """Print the last `_MAX_MESSAGE_COUNT` of `messages` to stderr, and a count of the others."""
    for message in messages[-_MAX_MESSAGE_COUNT:]:
        _print_stderr_line(message)
    if len(messages) > _MAX_MESSAGE_COUNT:
        _print_stderr_line(f"and {len(messages) - _MAX_MESSAGE_COUNT:,} more; `helix status --json` lists them all")


def _format_sync_summary(report: SyncReport) -> str:
    counts_by_phrase = {
        f"received {format_count(report.received, 'event')}": report.received,
        f"published {format_count(report.published, 'event')}": report.published,
        f"recomputed {format_count(report.recomputed, 'summary', 'summaries')}": report.recomputed,
        f"rewrote {format_count(report.rewritten, 'pack')}": report.rewritten,
        f"deleted {format_count(report.deleted, 'pack')}": report.deleted,
    }
    summary = ", ".join(phrase for phrase, count in counts_by_phrase.items() if count) or "nothing new"
    return f"Synced {format_count(len(report.folders), 'folder')}: {summary}."


def sync_if_linked(store: Helix) -> None:
    """Sync as part of another command. Print only to stderr, and report a `HelixError` instead of raising it."""
    try:
        report = store.try_sync()
    except HelixError as error:
        _print_stderr_line(f"Not synced yet: {error}")
        return
    _print_messages([*map(str, report.problems), *report.warnings])
    for failure in report.failed.values():
        _print_stderr_line(f"Not synced yet: {failure}")
    if report.folders:
        _print_stderr_line(_format_sync_summary(report))


@click.command()
@click.argument("folder")
@save_key_option
@add_common_options
def link(folder: str, save_key: Path | None, as_json: bool) -> None:
    """Sync through a shared FOLDER, or through s3://bucket/prefix. Linking again repopulates a wiped folder."""
    from helix.api.homes import check_first_link, has_store

    check_key_file(save_key, folder)
    if not has_store(home := get_selected_home()):
        check_first_link(home, folder)
    store = open_store(create=True)
    with _show_stage_progress() as progress:
        report = store.link(folder, progress=progress)
    _print_messages(report.get_messages())
    has_recovery_key = ensure_recovery_key_saved(store, save_key, interactive=not as_json)
    if as_json:
        print_json(vars(report) | {"holds_recovery_key": has_recovery_key})
    else:
        click.echo(f"Linked. {_format_sync_summary(report)} On another device, run `helix join` with this folder.")


@click.command()
@click.argument("folder")
@add_common_options
def unlink(folder: str, as_json: bool) -> None:
    """Stop syncing through a FOLDER. Its files stay, and later erasures on this device do not apply to them."""
    store = open_store()
    store.unlink(folder)
    if as_json:
        print_json({"folders": store.folders()})
    else:
        click.echo(f"Unlinked. {format_count(len(store.folders()), 'folder')} left.")


@click.command(context_settings=KEY_COMMAND_SETTINGS)
@click.argument("folder")
@click.option("--name", help="This device's name. Default: the machine's name.")
@key_file_option
@add_common_options
def join(folder: str, name: str | None, key_file: Path | None, as_json: bool) -> None:
    """Make this machine a device of the store in FOLDER, or restore a .dna file. Local memories are kept."""
    reject_key_argument(folder)
    join_store(get_selected_home(), folder, name, key_file, as_json)


def join_store(home: Path | None, location: str, name: str | None, key_file: Path | None, as_json: bool) -> None:
    """Read the recovery key, join the store at `location` (a folder or a .dna file), and print the result."""
    from helix.api.homes import read_store_id
    from helix.api.store import Helix

    read_store_id(location)  # report an invalid location before prompting for the key
    key = read_recovery_key(key_file)
    messages: list[str] = []
    with (
        _show_stage_progress() as progress,
        Helix.join(home, location, key, name=name, progress=progress, notify=messages.append) as store,
    ):
        status = store.status()
    _print_messages(messages)
    memory_count = status.memories.get("active", 0)
    if as_json:
        print_json({"store": status.store, "device": status.device, "memories": memory_count, "remarks": messages})
    else:
        click.echo(f"Joined as device {status.device}, with {format_memory_count(memory_count)}.")


def is_store_restore(home: Path | None, paths: Sequence[Path]) -> bool:
    """Return whether `paths` is one .dna file to restore: `home` has no store, or a different, empty, unlinked one."""
    if len(paths) != 1 or paths[0].suffix.lower() != ".dna":
        return False
    from helix.api.homes import has_store, read_store_id
    from helix.api.store import Helix

    if not has_store(home):
        return True
    with Helix.open(home) as store:
        status = store.status()
    return not (status.memories or status.folders) and status.store != read_store_id(paths[0])


@click.command(context_settings=KEY_COMMAND_SETTINGS)
@key_file_option
@add_common_options
def recover(key_file: Path | None, as_json: bool) -> None:
    """Use the recovery key to open a home whose keys are lost, and bodies whose key this device never received."""
    from helix.api.store import Helix

    reject_key_argument()
    with Helix.recover(get_selected_home(), read_recovery_key(key_file)) as store:
        status = store.status()
    if as_json:
        print_json({"device": status.device, "unopenable": status.unopenable})
        return
    memories = format_memory_count(status.memories.get("active", 0))
    message = f"Device {status.device} has its keys, and {memories}."
    if status.unopenable:
        message += f" {format_count(status.unopenable, 'body', 'bodies')} still cannot be decrypted."
    click.echo(message)


@click.command()
@click.option("--watch", is_flag=True, help="Keep syncing: on each change, and every --interval seconds.")
@click.option("--interval", type=float, default=30, metavar="SECONDS", help="With --watch. Default: 30.")
@click.option("--full", is_flag=True, help="Also read files that look unchanged, to repair silent corruption.")
@add_common_options
def sync(watch: bool, interval: float, full: bool, as_json: bool) -> None:
    """Pull, reconcile and push every linked folder. The exit code is 1 if any of them failed."""
    store = open_store()
    if watch and not store.folders():
        raise FolderError("no folder is linked; run `helix link FOLDER` first")
    if full or not watch:
        with _show_stage_progress() as progress:
            report = store.sync(full=full, progress=progress)
        _print_messages(report.get_messages())
        if as_json:
            print_json(report)
        else:
            click.echo(_format_sync_summary(report))
        if report.failed and not watch:
            sys.exit(1)
    if watch:
        _watch_folders(store, interval, as_json)


def _watch_folders(store: Helix, interval: float, as_json: bool) -> None:
    """Sync until SIGINT or SIGTERM. A message is printed only if the previous sync did not have it."""
    import msgspec

    previous_messages: list[str] = []

    def print_report(report: SyncReport) -> None:
        messages = report.get_messages()
        new_messages = [message for message in messages if message not in previous_messages]
        previous_messages[:] = messages
        _print_messages(new_messages)
        if as_json and (new_messages or report.received or report.wrote):
            click.echo(msgspec.json.encode(report).decode())
        elif report.received or report.wrote:
            click.echo(f"{time.strftime('%H:%M:%S')} {_format_sync_summary(report)}")

    stop_event = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop_event.set())
    _print_stderr_line(f"Watching {', '.join(store.folders())}")
    store.watch(stop_event, interval=interval, listener=print_report)


@click.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@save_key_option
@add_common_options
def export(file: Path, save_key: Path | None, as_json: bool) -> None:
    """Write FILE.dna (the whole store, encrypted), or FILE.jsonl or FILE.md (visible memories, masked).

    A .dna file opens only with the recovery key. Later erasures do not apply to an export.
    """
    if save_key and file.suffix.lower() != ".dna":
        raise InvalidInput("only a .dna file needs the recovery key; omit --save-key")
    check_key_file(save_key, file)
    store = open_store()
    result = store.export(file)
    if result.format == "dna":
        ensure_recovery_key_saved(store, save_key, interactive=not as_json)
    if as_json:
        print_json(result)
    else:
        count = format_count(result.count, "event") if result.format == "dna" else format_memory_count(result.count)
        click.echo(sanitize_output(f"Wrote {count} to {result.path}. Later erasures do not apply to this file."))
