"""The `recall`, `list`, `show`, `history` and `reveal` commands."""

import sys
from collections.abc import Callable, Iterable
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from helix.cli.options import (
    add_common_options,
    every_scope_option,
    groups_option,
    open_store,
    open_store_or_exit,
    read_scope_option,
    require_confirmation,
    resolve_read_scope,
    yes_option,
)
from helix.cli.output import (
    format_memory_row,
    format_stored_text,
    print_json,
    print_memory,
    sanitize_output,
)

if TYPE_CHECKING:
    from helix.domain.types import Memory

_FILTER_OPTIONS: list[Callable[[Any], Any]] = [
    read_scope_option,
    every_scope_option,
    click.option("--tag", "tags", multiple=True, metavar="TAG", help="Only memories with this tag."),
    click.option("--since", metavar="TIME", help="Only from this time on, such as 2026-03-14."),
    click.option("--until", metavar="TIME", help="Only up to this time."),
    groups_option,
]


def _add_filter_options[F: Callable[..., Any]](command: F) -> F:
    for option in reversed(_FILTER_OPTIONS):
        command = option(command)
    return command


def _print_no_results(phrase: str, scope: str | None) -> None:
    hint = f" in {sanitize_output(scope)}; --all searches every scope" if scope else ""
    click.echo(f"No memories {phrase}{hint}.", err=True)


@click.command()
@click.argument("query", nargs=-1, required=True)
@click.option("-k", "--limit", "k", default=10, type=click.IntRange(1), help="Maximum number of results. Default: 10.")
@click.option("--deep", is_flag=True, help="Rerank with a cross-encoder: slower, and slightly more accurate.")
@click.option("--why", is_flag=True, help="Show what each signal added to the score.")
@_add_filter_options
@add_common_options
def recall(
    query: tuple[str, ...], scope: str | None, every_scope: bool, why: bool, as_json: bool, **options: Any
) -> None:
    """Find the memories that best answer QUERY, by meaning and by keyword."""
    store = open_store_or_exit(as_json, [])
    scope = resolve_read_scope(scope, every_scope)
    hits = store.recall(" ".join(query), scope=scope, **options)
    if as_json:
        print_json(hits)
        return
    for hit in hits:
        print_memory(store, hit, hit.passage)
        if why:
            signals = " + ".join(f"{signal} {contribution:.2f}" for signal, contribution in hit.why.items())
            click.secho(f"  {hit.score:.2f} = {signals}", dim=True)
        click.echo()
    if not hits:
        _print_no_results("match", scope)


@click.command("list")
@click.option("-n", "--limit", type=click.IntRange(1), help="Only this many of the latest memories.")
@click.option("--type", help="Only memories of this type, such as summary.")
@click.option("--thread", help="Only memories of this thread.")
@click.option("--forgotten", is_flag=True, help="List forgotten memories that can still be restored instead.")
@_add_filter_options
@add_common_options
def list_memories(
    limit: int | None, forgotten: bool, scope: str | None, every_scope: bool, as_json: bool, **filters: Any
) -> None:
    """List memories, oldest first."""
    store = open_store_or_exit(as_json, [])
    scope = resolve_read_scope(scope, every_scope)
    memories: Iterable[Memory]
    if forgotten:
        groups = filters.pop("groups")
        if any(filters.values()):
            raise click.UsageError("--forgotten takes only --scope, --all, --group and --limit.")
        memories = store.forgotten(scope=scope, groups=groups)[-(limit or 0) :]
    else:
        memories = store.memories(scope=scope, newest_first=limit is not None, **filters)
        if limit is not None:
            memories = reversed(list(islice(memories, min(limit, sys.maxsize))))
    if as_json:
        print_json(list(memories))
        return
    memory = None
    for memory in memories:
        click.echo(format_memory_row(store, memory))
    if memory is None:
        _print_no_results("to restore" if forgotten else "yet", scope)


@click.command()
@click.argument("memory_id", metavar="ID")
@click.option("--around", default=0, type=click.IntRange(0), metavar="N", help="Add N neighbours on each side.")
@groups_option
@add_common_options
def show(memory_id: str, around: int, groups: tuple[str, ...], as_json: bool) -> None:
    """Show one memory's full text and fields."""
    store = open_store()
    memory = store.get(memory_id, around, groups=groups)
    if as_json:
        print_json(memory)
        return
    for listed_memory in (*memory.before, memory, *memory.after):
        print_memory(store, listed_memory)
        click.echo()
    fields = {
        "id": memory.id,
        "written": f"{memory.written:%Y-%m-%d %H:%M} UTC",
        "expires": memory.ttl and f"{memory.written + memory.ttl:%Y-%m-%d %H:%M} UTC",
        "thread": memory.thread,
        "source": memory.source,
        "audience": ", ".join(memory.audience),
        "masked": ", ".join(f"{count} {kind}" for kind, count in memory.redactions.items()),
        "flagged": ", ".join(memory.flagged),
        "made from": " ".join(source[:8] for source in memory.sources),
        "lines from": " ".join(source[:8] for source in memory.cites),
    }
    for name, value in fields.items():
        if value:
            click.echo(f"{click.style(name.ljust(11), dim=True)} {format_stored_text(store, str(value))}")


@click.command()
@click.argument("memory_id", metavar="ID")
@groups_option
@add_common_options
def history(memory_id: str, groups: tuple[str, ...], as_json: bool) -> None:
    """Show a memory's versions, oldest first."""
    store = open_store()
    versions = store.history(memory_id, groups=groups)
    if as_json:
        print_json(versions)
        return
    for version in versions:
        click.secho(f"version {version.version[:8]}, written {version.written:%Y-%m-%d %H:%M} UTC", bold=True)
        print_memory(store, version)
        click.echo()


@click.command()
@click.argument("memory_id", metavar="ID")
@groups_option
@yes_option
@add_common_options
def reveal(memory_id: str, groups: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Show a memory with every original stored on this device, including secrets. Revealing a secret is logged."""
    from helix.events.placeholders import SHAREABLE_KINDS, find_placeholders

    store = open_store()
    memory = store.get(memory_id, groups=groups)
    if secret_kinds := sorted(memory.redactions.keys() - SHAREABLE_KINDS):
        require_confirmation(f"Show {', '.join(secret_kinds)} unmasked?", yes)
    text = store.reveal(memory.id, groups=groups)
    if as_json:
        print_json({"id": memory.id, "text": text})
        return
    click.echo(sanitize_output(text))
    if find_placeholders(text):
        click.echo("The remaining originals are not on this device: a secret stays where it was first seen.", err=True)
