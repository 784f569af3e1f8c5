"""Input shared by the commands: common options, home and scope selection, text arguments and confirmation."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from helix.config.home_paths import get_environment_home
from helix.events.errors import InvalidInput, TooLarge
from helix.events.filesystem import expand_user_path

if TYPE_CHECKING:
    from helix.api.store import Helix
    from helix.domain.types import Origin


def _record_home_option(context: click.Context, _: click.Parameter, value: str | None) -> None:
    if value is not None:
        context.meta["helix.home"] = value


# `--home` works after the command's name as well as before it.
home_option = click.option("--home", hidden=True, expose_value=False, callback=_record_home_option)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON. Names stay masked.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")
groups_option = click.option("--group", "groups", multiple=True, metavar="NAME", help="Read as a member of this group.")
read_scope_option = click.option(
    "--scope", help="Default: this git repository's project and global, or every scope outside one."
)
every_scope_option = click.option("--all", "every_scope", is_flag=True, help="Read every scope.")
origin_option = click.option(
    "--origin", type=click.Choice(["user", "agent"]), help="The author. Default: user at a terminal, else agent."
)


def add_common_options[F: Callable[..., Any]](command: F) -> F:
    """Add `--home` and `--json` to `command`, which receives the latter as `as_json`."""
    return home_option(json_option(command))


def get_explicit_home() -> Path | None:
    """Return the home from `--home`, else from $HELIX_HOME, else None."""
    option_value = click.get_current_context().meta.get("helix.home")
    return expand_user_path(option_value) if option_value else get_environment_home()


def get_selected_home() -> Path | None:
    """Return the explicit home, else the current directory's routed home. None means the default home."""
    if explicit_home := get_explicit_home():
        return explicit_home
    from helix.config.routes import find_routed_home

    return find_routed_home(Path.cwd())


def open_store(*, create: bool = False) -> Helix:
    """Open the selected store until the command ends. Only commands that may create a store pass `create`."""
    from helix.api.store import Helix

    return click.get_current_context().with_resource(Helix.open(get_selected_home(), create=create))


def open_store_or_exit(as_json: bool, empty_result: object) -> Helix:
    """Open the selected store. If there is none, warn, print `empty_result` if `as_json`, and exit with code 0."""
    from helix.api.homes import has_store, resolve_home_path
    from helix.cli.output import print_json, sanitize_output

    if has_store(home := get_selected_home()):
        return open_store()
    hint = "`helix add`, `helix import` or `helix join` creates one"
    click.echo(
        sanitize_output(f"There is no store in {resolve_home_path(home)} yet, so there are no memories; {hint}."),
        err=True,
    )
    if as_json:
        print_json(empty_result)
    raise click.exceptions.Exit


def get_current_project_scope() -> str | None:
    """Return the scope of the git repository that contains the current directory, or None."""
    from helix.config.repositories import find_project_scope

    return find_project_scope(Path.cwd())


def resolve_read_scope(scope: str | None, every_scope: bool) -> str | None:
    """Return the scope that `--scope` and `--all` select, by default the current project's. None means every scope."""
    return scope or (None if every_scope else get_current_project_scope())


def is_interactive() -> bool:
    """Return whether both stdin and stderr are terminals."""
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def resolve_origin(requested: str | None) -> Origin:
    """Return the origin of a write: `requested` if set, else "user" at a terminal and "agent" otherwise."""
    return "user" if requested == "user" or (requested is None and is_interactive()) else "agent"


def read_text_argument(words: tuple[str, ...]) -> str:
    """Return `words` joined by spaces, or all of stdin if `words` is empty or `-`."""
    from helix.domain.validation import MAX_TEXT_CHARACTERS

    if words and words != ("-",):
        return " ".join(words)
    if is_interactive():
        click.echo("Type the text, then press Ctrl-D (Ctrl-Z and Enter on Windows).", err=True)
    try:
        text = sys.stdin.read(MAX_TEXT_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise InvalidInput("stdin is not UTF-8 text; save it as UTF-8 and try again") from None
    if len(text) > MAX_TEXT_CHARACTERS:
        raise TooLarge(
            f"stdin exceeds a memory's limit of {MAX_TEXT_CHARACTERS:,} characters; use `helix import` or split it up"
        )
    return text.replace("\r\n", "\n").strip("\n")


def require_confirmation(question: str, yes: bool) -> None:
    """Ask `question` unless `yes` is set. Raise `InvalidInput` if the user declines or no answer can be read."""
    if yes:
        return
    try:
        confirmed = click.confirm(question, err=True)
    except click.Abort, UnicodeDecodeError:
        click.echo(err=True)
        raise InvalidInput("no answer was read, so nothing was done; pass --yes to skip confirmation") from None
    if not confirmed:
        raise InvalidInput("not confirmed, so nothing was done")
