"""The `connect` and `route` commands."""

import click

from helix.cli.options import (
    add_common_options,
    get_explicit_home,
    is_interactive,
    json_option,
    require_confirmation,
    yes_option,
)
from helix.cli.output import print_json, sanitize_output
from helix.clients.connect import CLIENTS, LaunchConfig, check_connections, configure_client, plan_connection
from helix.config.routes import add_route, list_routes, remove_route


@click.command("connect")
@click.argument("client", type=click.Choice(CLIENTS), required=False)
@click.option("--undo", is_flag=True, help="Remove Helix from the client's settings.")
@click.option("--dry-run", is_flag=True, help="Show the change without making it.")
@yes_option
@add_common_options
def connect_client(client: str | None, undo: bool, dry_run: bool, yes: bool, as_json: bool) -> None:
    """Add Helix's MCP server to a coding agent's settings, and for Claude Code also its hooks.

    The rest of each file is preserved. With no client, show which clients are connected.
    """
    if client is None:
        if undo:
            raise click.UsageError("--undo requires a client")
        _print_connections(as_json)
        return
    home = get_explicit_home()
    launch_config = None if undo else LaunchConfig(home.absolute() if home else None)
    changes = {str(file.path): file.changes for file in plan_connection(client, launch_config) if file.changes}
    for path, lines in changes.items():
        click.secho(sanitize_output(path), bold=True, err=as_json)
        for line in lines:
            click.secho(f"  {sanitize_output(line)}", fg="green" if line.startswith("+") else "red", err=as_json)
    if changes and not dry_run:
        require_confirmation("Make this change?", yes or not is_interactive())
        configure_client(client, launch_config)
    if as_json:
        print_json({"client": client, "changes": changes, "dry_run": dry_run})
    elif not changes:
        click.echo(f"{client} is {'not' if undo else 'already'} connected.")
    elif not dry_run:
        hint = "Its memories stay in the store." if undo else f"`helix connect {client} --undo` reverts this."
        click.echo(f"{'Disconnected' if undo else 'Connected'} {client}; restart it. {hint}")


def _print_connections(as_json: bool) -> None:
    connections = check_connections()
    if as_json:
        print_json(connections)
        return
    for connection in connections:
        status = connection.problem or ("connected" if connection.connected else "not connected")
        click.echo(f"{connection.client:<12} {sanitize_output(status)}")


@click.command()
@click.argument("directory", metavar="[DIR]", required=False)
@click.option("--to", "home", metavar="HOME", help="The home of the store for all work under DIR.")
@click.option("--remove", is_flag=True, help="Remove the route of DIR. Its store is not changed.")
@json_option
def route(directory: str | None, home: str | None, remove: bool, as_json: bool) -> None:
    """Route the projects under DIR to a separate store, for import, hooks and MCP.

    With no DIR, list the routes.
    """
    if bool(home) + remove != (directory is not None):
        raise click.UsageError("pass DIR with either --to HOME or --remove")
    if directory is not None:
        if home:
            add_route(directory, home)
        else:
            remove_route(directory)
    routes = {str(routed_directory): str(routed_home) for routed_directory, routed_home in list_routes().items()}
    if as_json:
        print_json(routes)
        return
    lines = [f"{routed_directory} -> {routed_home}" for routed_directory, routed_home in routes.items()]
    click.echo(sanitize_output("\n".join(lines)) or "No routes.")
    if home:
        click.echo("Memories already in another store stay there; `helix erase --scope` removes them.")
