"""Reading and saving the recovery key. It is never accepted as an argument, and is printed only to a terminal."""

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from helix.cli.options import get_selected_home, is_interactive, open_store
from helix.config.user_files import check_new_file
from helix.events.errors import InvalidInput, KeyMissing
from helix.events.filesystem import expand_user_path, write_file_atomically
from helix.events.open_files import open_file

if TYPE_CHECKING:
    from helix.api.store import Helix

_MAX_KEY_FILE_BYTES = 1 << 16
_MAX_ATTEMPT_COUNT = 3
_RECOVERY_KEY_PATTERN = re.compile(r"[^\w/\\.]*HELIX1[^\w/\\.]", re.IGNORECASE)
# For commands that call `reject_key_argument`: click's own error for an extra argument would quote it.
KEY_COMMAND_SETTINGS = {"allow_extra_args": True}

key_file_option = click.option(
    "--key-file",
    metavar="FILE",
    type=click.Path(path_type=Path, readable=False, allow_dash=True),
    help="Read the recovery key from this file. Default: a hidden prompt, or else stdin.",
)
save_key_option = click.option(
    "--save-key",
    metavar="FILE",
    type=click.Path(path_type=Path, readable=False),
    help="Write the recovery key to this new file, and delete this device's copy.",
)


def reject_key_argument(*arguments: str) -> None:
    """Raise `InvalidInput` if the command has extra arguments, or if one of `arguments` looks like a recovery key."""
    if click.get_current_context().args or any(map(_RECOVERY_KEY_PATTERN.match, arguments)):
        raise InvalidInput(
            "too many arguments, or a recovery key among them; enter the key at the prompt or use --key-file"
        )


def read_recovery_key(file: Path | None) -> str:
    """Return the text that contains the key: from `file`, else from a hidden prompt or stdin. `-` means stdin."""
    if file is None and is_interactive():
        return str(click.prompt("Recovery key", hide_input=True, err=True))
    if file is None or str(file) == "-":
        data = sys.stdin.buffer.read(_MAX_KEY_FILE_BYTES)
        if not data.strip():
            raise InvalidInput("the recovery key is needed; pass it with --key-file FILE or on stdin")
    else:
        try:
            with open_file(expand_user_path(file)) as stream:
                data = stream.read(_MAX_KEY_FILE_BYTES)
        except OSError as error:
            # The message omits the file name, which may be the key itself.
            raise InvalidInput(f"the key file cannot be read ({error.strerror}); check the path") from None
    return data.decode(errors="replace")


def check_key_file(file: Path | None, target: str | Path) -> None:
    """Validate the `--save-key` `file` before any change. `target` is the folder or export that will be written."""
    if file is None:
        return
    from helix.api.homes import has_recovery_key, has_store, resolve_home_path

    home, path = get_selected_home(), expand_user_path(file)
    if has_store(home) and not has_recovery_key(home):  # no file will be written
        return
    forbidden_roots = (resolve_home_path(home), target, *(open_store().folders() if has_store(home) else ()))
    real_path = Path(os.path.realpath(path))
    if any(real_path.is_relative_to(os.path.realpath(expand_user_path(root))) for root in forbidden_roots):
        raise InvalidInput(
            "the recovery key must not be saved in the home, a linked folder or the export; choose another file"
        )
    check_new_file(path, "another key")


def ensure_recovery_key_saved(store: Helix, file: Path | None, *, interactive: bool) -> bool:
    """Save the key to `file` or have the user confirm a copy, then delete this device's copy.

    Return whether this device still stores the key. The user is prompted only if `interactive`, at a terminal.
    """
    try:
        key = store.recovery_key()
    except KeyMissing:
        if file is not None:
            click.echo("This device does not have the recovery key, so no file was written.", err=True)
        return False
    if file is not None:
        _write_key_file(key, expand_user_path(file))
        click.echo(f"The recovery key is in {file}. Move it off this machine, such as to a password manager.", err=True)
    elif not (interactive and is_interactive() and _confirm_key_saved(key)):
        click.echo(
            "The recovery key is still only on this device. Run this again at a terminal, or with --save-key FILE.",
            err=True,
        )
        return True
    store.confirm_recovery_key()
    return False


def _write_key_file(key: str, file: Path) -> None:
    try:
        write_file_atomically(file, f"{key}\n".encode())
    except OSError as error:
        raise InvalidInput(f"{file} cannot be written ({error.strerror}); choose another file") from None


def _confirm_key_saved(key: str) -> bool:
    """Print `key`, and return whether the user confirms it by typing its last group."""
    click.echo(
        f"\nYour recovery key:\n\n  {click.style(key, bold=True)}\n\n"
        "Only this key adds and revokes devices and opens backups. It cannot be reissued.\n"
        "Save it off this machine, such as in a password manager. This device then deletes its copy.",
        err=True,
    )
    for _ in range(_MAX_ATTEMPT_COUNT):
        answer = click.prompt(
            "Type its last group to confirm, or nothing to do this later", "", err=True, show_default=False
        )
        if not answer.strip():
            break
        if answer.strip().upper().endswith(key.rpartition("-")[2]):
            return True
        click.echo("That is not its last group.", err=True)
    return False
