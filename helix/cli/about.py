"""The `about` command."""

from typing import TYPE_CHECKING

import click

from helix.cli.options import add_common_options, groups_option, open_store_or_exit
from helix.cli.output import (
    format_memory_count,
    format_memory_row,
    format_stored_text,
    print_json,
    sanitize_output,
)
from helix.domain.pluralization import format_count

if TYPE_CHECKING:
    from helix.api.store import Helix
    from helix.entities.profile import About

_MAX_LISTED_MEMORY_COUNT = 20
_MAX_LISTED_NEIGHBOUR_COUNT = 12


@click.command()
@click.argument("name", nargs=-1, required=True)
@click.option("--also", multiple=True, metavar="WHO", help="Another name, email address or number of the same person.")
@click.option("--scope", help="Default: every scope.")
@click.option("--markdown", is_flag=True, help="Print the full result as a Markdown document.")
@click.option("--names", is_flag=True, help="With --markdown or --json, unmask names and contact data.")
@groups_option
@add_common_options
def about(
    name: tuple[str, ...],
    also: tuple[str, ...],
    scope: str | None,
    markdown: bool,
    names: bool,
    groups: tuple[str, ...],
    as_json: bool,
) -> None:
    """Show what is stored about a person, an organisation, a technology, a file or a package.

    For a person, --json and --markdown include every version that mentions them, visible or not.
    """
    from helix.entities.profile import About

    store = open_store_or_exit(as_json, About())
    profile = store.about(" ".join(name), *also, scope=scope, groups=groups)
    if names:
        profile = profile.with_text(store.with_names)
    if as_json:
        print_json(profile)
    elif markdown:
        click.echo(format_stored_text(store, profile.markdown()), nl=False)
    elif not (profile.memories or profile.hidden or profile.uncertain):
        click.echo("Nothing is stored under that name; `helix recall` searches by meaning.", err=True)
    else:
        _print_profile(store, profile, " ".join(name))


def _print_profile(store: Helix, profile: About, query: str) -> None:
    """Print an overview of `profile`. `query` is the title if the profile has no name."""
    title = f"{format_stored_text(store, profile.name)} ({profile.kind})" if profile.name else sanitize_output(query)
    click.secho(f"{' '.join(title.split())}: {format_memory_count(profile.count)}", bold=True)
    neighbours = profile.neighbours[:_MAX_LISTED_NEIGHBOUR_COUNT]
    names_by_label = {
        "Mentioned together with": ", ".join(f"{entity.name} ({len(entity.memories)})" for entity in neighbours),
        "The name also matches": ", ".join(profile.namesakes),
    }
    paragraphs = [profile.summary, *(f"{label}: {names}" for label, names in names_by_label.items() if names)]
    for paragraph in filter(None, paragraphs):
        click.echo(f"\n{format_stored_text(store, paragraph)}")
    click.echo()
    for memory in profile.memories[:_MAX_LISTED_MEMORY_COUNT]:
        click.echo(format_memory_row(store, memory))
    omitted_counts = {
        "older version": len(profile.memories[_MAX_LISTED_MEMORY_COUNT:]),
        "hidden version": len(profile.hidden),
        "ambiguous version": len(profile.uncertain),
    }
    if omitted := ", ".join(format_count(count, noun) for noun, count in omitted_counts.items() if count):
        click.secho(f"--markdown also includes {omitted}.", dim=True)
