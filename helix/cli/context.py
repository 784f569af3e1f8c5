"""The `context` command."""

import click

from helix.cli.options import (
    add_common_options,
    every_scope_option,
    groups_option,
    open_store_or_exit,
    read_scope_option,
    resolve_read_scope,
)
from helix.cli.output import print_json


@click.command()
@click.argument("query", nargs=-1)
@click.option("--budget", default=1500, type=click.IntRange(0), metavar="TOKENS", help="Default: 1500.")
@read_scope_option
@every_scope_option
@groups_option
@add_common_options
def context(
    query: tuple[str, ...], budget: int, scope: str | None, every_scope: bool, groups: tuple[str, ...], as_json: bool
) -> None:
    """Print memories for a prompt: those relevant to QUERY or, without one, pins, rules and the latest outcomes.

    Names stay masked even at a terminal, because the text is meant for a model.
    """
    store = open_store_or_exit(as_json, {"context": ""})
    scope = resolve_read_scope(scope, every_scope)
    text = store.context(" ".join(query), budget=budget, scope=scope, groups=groups, guard=store.guard("tools"))
    if as_json:
        print_json({"context": text})
    elif text:
        click.echo(text)
