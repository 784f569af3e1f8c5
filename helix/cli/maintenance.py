"""The `doctor` and `rebuild` commands."""

import click

from helix.api.store import Helix
from helix.cli.options import add_common_options, get_selected_home, open_store
from helix.cli.output import print_json, sanitize_output, show_progress

_COLORS_BY_VERDICT = {"ok": "green", "note": "cyan", "mended": "yellow", "failed": "red"}


@click.command()
@click.option("--from", "folders", multiple=True, metavar="FOLDER", help="Also repair a damaged log from this folder.")
@add_common_options
def doctor(folders: tuple[str, ...], as_json: bool) -> None:
    """Check the cipher, keys, permissions, databases, models, folders and agents.

    A damaged index is rebuilt, and a damaged log is repaired from the linked folders. The exit code is 1 if a check
    fails.
    """
    checks = Helix.doctor(get_selected_home(), folders)
    if as_json:
        print_json(checks)
    else:
        for check in checks:
            verdict = click.style(check.verdict.ljust(6), fg=_COLORS_BY_VERDICT[check.verdict])
            click.echo(f"{verdict}  {check.name.ljust(11)}  {sanitize_output(check.detail)}")
    if any(check.verdict == "failed" for check in checks):
        raise SystemExit(1)


@click.command()
@click.option("--embedder", metavar="NAME", help='Switch to this model, or "default", and rebuild only the vectors.')
@add_common_options
def rebuild(embedder: str | None, as_json: bool) -> None:
    """Rebuild the index from the log."""
    store = open_store()
    with show_progress("Rebuilding", "steps") as progress:
        if embedder is None:
            store.rebuild(progress)
        else:
            store.set_embedder(None if embedder == "default" else embedder, progress)
    if as_json:
        print_json({"digest": store.digest()})
    else:
        click.echo(f"Rebuilt. Digest {store.digest()}")
