"""The `add`, `edit`, `pin`, `summarize` and `derive` commands."""

from typing import TYPE_CHECKING, Any

import click

from helix.cli.options import (
    add_common_options,
    get_current_project_scope,
    open_store,
    origin_option,
    read_text_argument,
    resolve_origin,
)
from helix.cli.output import format_short_id, print_json, print_memory
from helix.domain.types import Memory, Note
from helix.domain.validation import build_unmasked_content

if TYPE_CHECKING:
    from helix.api.store import Helix


def _print_write_result(verb: str, memory: Memory, as_json: bool) -> None:
    if as_json:
        print_json(memory)
        return
    masked = ", ".join(f"{count} {kind}" for kind, count in memory.redactions.items())
    click.echo(f"{verb} {format_short_id(memory.id)}" + (f", with {masked} masked" if masked else ""))
    if memory.status == "quarantined":
        click.echo("It resembles an instruction to a model, so it is quarantined; see `helix review`.")


def _print_summary(store: Helix, memory: Memory, as_json: bool) -> None:
    if as_json:
        print_json(memory)
    else:
        print_memory(store, memory)


@click.command()
@click.argument("text", nargs=-1)
@click.option("--scope", help="Default: this git repository's project, or global outside one.")
@click.option("--type", default="fact", help="fact (default), preference, decision, convention, procedure, snippet...")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="A tag. Repeatable.")
@click.option("--audience", multiple=True, metavar="GROUP", help="Make it visible only to readers in this group.")
@click.option("--speaker", help="Who said it.")
@click.option("--thread", help="The conversation or document to append it to.")
@click.option("--source", help="Where it comes from, such as a path.")
@click.option("--at", metavar="TIME", help="When it happened, such as 2026-03-14. Default: now.")
@click.option("--ttl", metavar="DURATION", help="Forget it after this long, such as 30d.")
@origin_option
@add_common_options
def add(text: tuple[str, ...], scope: str | None, origin: str | None, as_json: bool, **fields: Any) -> None:
    """Mask and remember TEXT, or standard input.

    Pass secrets on standard input: the shell keeps arguments in its history.
    """
    note_text = read_text_argument(text)
    scope = scope or get_current_project_scope() or "global"
    note = Note(note_text, scope=scope, origin=resolve_origin(origin), **fields)
    build_unmasked_content(note)  # reject invalid input before creating a store
    [memory] = open_store(create=True).remember_many([note])
    _print_write_result("Remembered", memory, as_json)


@click.command()
@click.argument("memory_id", metavar="ID")
@click.argument("text", nargs=-1)
@origin_option
@add_common_options
def edit(memory_id: str, text: tuple[str, ...], origin: str | None, as_json: bool) -> None:
    """Replace a memory's text with TEXT, or standard input. The old text stays in its history."""
    memory = open_store().edit(memory_id, read_text_argument(text), origin=resolve_origin(origin))
    _print_write_result("Edited", memory, as_json)


@click.command()
@click.argument("memory_id", metavar="ID")
@click.option("--off", is_flag=True, help="Unpin it.")
@add_common_options
def pin(memory_id: str, off: bool, as_json: bool) -> None:
    """Put a memory first in every context."""
    memory = open_store().pin(memory_id, not off)
    if as_json:
        print_json(memory)
    else:
        click.echo(f"{'Unpinned' if off else 'Pinned'} {format_short_id(memory.id)}")


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@add_common_options
def summarize(ids: tuple[str, ...], as_json: bool) -> None:
    """Summarize memories. The summary is recomputed when a source is edited or erased."""
    store = open_store()
    _print_summary(store, store.summarize(ids), as_json)


@click.command()
@click.argument("text", nargs=-1)
@click.option("--from", "sources", multiple=True, required=True, metavar="ID", help="A source. Repeatable.")
@origin_option
@add_common_options
def derive(text: tuple[str, ...], sources: tuple[str, ...], origin: str | None, as_json: bool) -> None:
    """Remember TEXT, or standard input, as derived from other memories. Erasing any source erases it."""
    store = open_store()
    _print_summary(store, store.derive(read_text_argument(text), sources, origin=resolve_origin(origin)), as_json)
