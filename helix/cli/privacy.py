"""The `redact` and `policy` commands."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from helix.cli.options import add_common_options, get_selected_home, home_option, open_store
from helix.cli.output import format_memory_count, print_json, sanitize_output, show_progress
from helix.privacy.policy import BOUNDARIES, Boundary, Policy, find_project_files

if TYPE_CHECKING:
    from helix.api.store import Helix
    from helix.privacy.data_map import DataMap


def _open_store_if_exists() -> Helix | None:
    """Open the selected store, or return None: reading the policy or masking a pipe must not create one."""
    from helix.api.homes import has_store

    return open_store() if has_store(get_selected_home()) else None


def _load_stored_policy() -> Policy:
    return store.policy() if (store := _open_store_if_exists()) else Policy()


@click.command()
@click.option(
    "--boundary", type=click.Choice(BOUNDARIES), default="export", help="The boundary to mask for. Default: export."
)
@click.option("--provider", metavar="NAME", help="At the provider boundary, the provider that receives the text.")
@home_option
def redact(boundary: Boundary, provider: str | None) -> None:
    """Copy stdin to stdout with sensitive values masked, as each line arrives. Nothing is stored."""
    from helix.privacy.guard import Guard
    from helix.privacy.stream import mask_stream

    store = _open_store_if_exists()
    guard = store.guard(boundary, provider) if store else Guard(boundary, Policy().for_directory(Path.cwd()), provider)
    # Unbuffered, so that a read returns as soon as any input is available.
    source = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
    for masked in mask_stream(source.read, guard):
        click.echo(masked, nl=False)
    if guard.flagged:
        counts = ", ".join(f"{count} {kind}" for kind, count in sorted(guard.flagged.items()))
        click.echo(f"Flagged and left readable: {counts}", err=True)


@click.group(invoke_without_command=True)
@add_common_options
@click.pass_context
def policy(context: click.Context, as_json: bool) -> None:
    """Show which data goes where and for how long, under the store's policy and this directory's .helix.toml files."""
    if not context.invoked_subcommand:
        _print_data_map(_load_stored_policy(), as_json)


@policy.command("show")
@add_common_options
def show_policy(as_json: bool) -> None:
    """Print the store's policy as TOML, to edit and pass to `helix policy set`."""
    text = _load_stored_policy().to_toml()
    if as_json:
        print_json({"toml": text})
    else:
        click.echo(sanitize_output(text or "# The default policy: nothing is changed.\n"), nl=False)


@policy.command("set")
@click.argument("file", type=click.Path(path_type=Path))
@add_common_options
def set_policy(file: Path, as_json: bool) -> None:
    """Replace the store's policy with the one in a TOML file. Other devices apply it when they sync."""
    new_policy = Policy.load(file)
    open_store(create=True).set_policy(new_policy)
    _print_data_map(new_policy, as_json)
    click.echo("The policy is set. Run `helix rescan` to apply it to existing memories.", err=True)


@policy.command()
@click.argument("words", metavar="WORD...", nargs=-1, required=True)
@add_common_options
def allow(words: tuple[str, ...], as_json: bool) -> None:
    """Stop masking words that are not names, and restore them in the memories where they were masked."""
    Policy().allowing(*words)  # reject invalid input before creating a store
    store = open_store(create=True)
    store.set_policy(store.policy().allowing(*words))
    with show_progress("Repairing", "memories") as progress:
        repaired_count = len(store.rescan(progress=progress).changed)
    if as_json:
        print_json({"allowed": sorted(store.policy().allowed), "repaired": repaired_count})
    else:
        click.echo(f"Allowed. {format_memory_count(repaired_count)} repaired.")


def _print_data_map(stored_policy: Policy, as_json: bool) -> None:
    from helix.privacy.data_map import build_data_map

    data_map = build_data_map(stored_policy.for_directory(Path.cwd()))
    if as_json:
        print_json(data_map)
        return
    project_notes = [f"Tightened here by {path}" for path in find_project_files(Path.cwd())]
    lines = [*_format_data_flow_table(data_map), "", *_format_policy_notes(data_map), *project_notes]
    click.echo(sanitize_output("\n".join(lines)))


def _format_data_flow_table(data_map: DataMap) -> list[str]:
    """Return the table's lines: a row per category, or per kind if the category is custom or its kinds differ."""
    names = [flow.name for flow in data_map.flows]
    rows = [["data", *BOUNDARIES, "originals"]]
    for flow in data_map.flows:
        is_single_row = names.count(flow.name) == 1 and flow.name != "custom"
        cells = [*flow.actions.values(), flow.originals]
        rows += [[label, *cells] for label in ([flow.name] if is_single_row else flow.kinds)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]


def _format_policy_notes(data_map: DataMap) -> list[str]:
    notes = [f"Kept {rule['keep']}: scope {rule['scope']}, type {rule['type']}" for rule in data_map.retention]
    notes.append(f"{'Other memories' if notes else 'Memories'} are kept until their ttl expires or you remove them.")
    notes.append("A forgotten memory is erased after 7 days. An original is erased with the last memory that uses it.")
    notes.append("A gate keeps a conversation's values on this device until 7 days after its last use.")
    if data_map.profiles:
        notes.append(f"Profiles: {', '.join(data_map.profiles)}")
    for name, refusal_reason in data_map.providers.items():
        notes.append(f"Provider {name}: {f'refused, because {refusal_reason}' if refusal_reason else 'allowed'}")
    if data_map.allowed:
        notes.append(f"Not masked as names: {', '.join(data_map.allowed)}")
    return notes
