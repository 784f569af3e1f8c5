"""The `consolidate` command."""

import os

import click

from helix.cli.options import add_common_options, open_store_or_exit
from helix.cli.output import format_short_id, format_single_line, print_json, show_progress
from helix.domain.pluralization import format_count


@click.command()
@click.option("--url", envvar="HELIX_SUMMARISER_URL", help="An OpenAI-compatible endpoint to write the summaries.")
@click.option("--model", envvar="HELIX_SUMMARISER_MODEL", default="", help="The model to request from --url.")
@click.option("--provider", envvar="HELIX_SUMMARISER_PROVIDER", help="The endpoint's policy name. Default: its host.")
@add_common_options
def consolidate(url: str | None, model: str, provider: str | None, as_json: bool) -> None:
    """Update the summary of each thread, entity and project.

    Without --url, summaries are extractive and need no language model. An endpoint receives only masked text. Its API
    key, if it needs one, is read from $HELIX_SUMMARISER_KEY.
    """
    from helix.summaries.llm import Summariser

    summariser = Summariser(url, model, os.environ.get("HELIX_SUMMARISER_KEY"), provider) if url else None
    store = open_store_or_exit(as_json, [])
    with show_progress("Summarising", "topics") as progress:
        summaries = store.consolidate(summariser=summariser, progress=progress)
    if summaries.problem:
        click.echo(f"Some summaries are extractive: {summaries.problem}", err=True)
    if as_json:
        print_json(list(summaries))
        return
    for summary in summaries:
        click.echo(f"{format_short_id(summary.id)}  {format_single_line(store, summary.text, used_columns=10)}")
    if summaries:
        click.echo(f"Wrote {format_count(len(summaries), 'summary', 'summaries')}.")
    else:
        click.echo("Every summary is up to date.")
