"""The `review` commands."""

from collections.abc import Iterable

import click

from helix.api.store import Helix
from helix.cli.options import add_common_options, open_store, open_store_or_exit
from helix.cli.output import format_short_ids, print_json, print_memory, sanitize_output
from helix.cli.sync import sync_if_linked
from helix.events.errors import NotFound

_DECISION_HINTS_BY_KIND = {
    "quarantined": "approve makes it visible; reject keeps it hidden",
    "forget": "approve erases it when the forget expires; reject restores it",
    "subject": "approve erases it permanently; reject restores it",
    "conflict": "approve keeps the first version listed, or that of --keep; reject keeps the other one",
}


@click.group(invoke_without_command=True)
@add_common_options
@click.pass_context
def review(context: click.Context, as_json: bool) -> None:
    """List pending decisions: quarantined writes, agents' forgets, late matches of an erased person, conflicts."""
    if context.invoked_subcommand:
        return
    store = open_store_or_exit(as_json, [])
    pending_memories = store.review()
    if as_json:
        print_json(pending_memories)
        return
    for pending in pending_memories:
        click.secho(f"{pending.kind}: {sanitize_output(pending.reason)}", bold=True)
        for version in (pending, *pending.rivals):
            if pending.rivals:
                click.secho(f"version {version.version[:8]}", dim=True)
            print_memory(store, version)
        click.secho(f"({_DECISION_HINTS_BY_KIND[pending.kind]})\n", dim=True)
    click.echo(
        "Decide with `helix review approve ID` or `helix review reject ID`."
        if pending_memories
        else "Nothing to review."
    )


def _resolve_pending_ids(store: Helix, ids: tuple[str, ...]) -> Iterable[str]:
    """Check that each of `ids` matches one pending memory before any decision, because a decision can erase."""
    if len(ids) == 1:
        return ids
    pending_ids = [pending.id for pending in store.review()]
    matches_per_id = [
        [full_id for full_id in pending_ids if full_id.startswith(prefix.strip().lower())] for prefix in ids
    ]
    if any(len(matches) != 1 for matches in matches_per_id):
        raise NotFound("an id does not match exactly one pending memory, so nothing was done; see `helix review`")
    return dict.fromkeys(matches[0] for matches in matches_per_id)


def _sync_and_print_decision(store: Helix, verb: str, ids: tuple[str, ...], as_json: bool) -> None:
    """Sync, because a decision can write a tombstone or unblock a receipt that an auditor needs, and print it."""
    sync_if_linked(store)
    if as_json:
        print_json({verb.lower(): ids})
    else:
        click.echo(f"{verb} {format_short_ids(ids)}")


@review.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.option("--keep", metavar="VERSION", help="In a conflict, the version to keep. Default: the visible one.")
@add_common_options
def approve(ids: tuple[str, ...], keep: str | None, as_json: bool) -> None:
    """Make a quarantined write visible, confirm a forget, erase a person's late match, or resolve a conflict."""
    store = open_store()
    for memory_id in _resolve_pending_ids(store, ids):
        store.approve(memory_id, keep=keep)
    _sync_and_print_decision(store, "Approved", ids, as_json)


@review.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@add_common_options
def reject(ids: tuple[str, ...], as_json: bool) -> None:
    """Reject a quarantined write, undo a forget, or resolve a conflict for the version that is not visible."""
    store = open_store()
    for memory_id in _resolve_pending_ids(store, ids):
        store.reject(memory_id)
    _sync_and_print_decision(store, "Rejected", ids, as_json)
