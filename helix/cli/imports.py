"""The `import` command."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from helix.cli.options import add_common_options, get_explicit_home, get_selected_home, require_confirmation, yes_option
from helix.cli.output import print_json, sanitize_line, sanitize_output, show_progress
from helix.cli.recovery_key import key_file_option
from helix.cli.sync import is_store_restore, join_store
from helix.domain.pluralization import format_count
from helix.events.errors import InvalidInput

if TYPE_CHECKING:
    from helix.domain.types import Origin
    from helix.importers.report import ImportReport
    from helix.importers.survey import ProjectSummary

_MAX_PROBLEM_COUNT = 10
_INTERRUPTED_EXIT_CODE = 130


@click.command("import")
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(path_type=Path, readable=False))
@click.option("--dry-run", is_flag=True, help="Show what would be read, by project, and store nothing.")
@click.option("--scope", help="Put everything in this scope. Default: each file's own project.")
@click.option(
    "--origin", type=click.Choice(["user", "agent"]), default="agent", help="The documents' author. Default: agent."
)
@click.option("--again", is_flag=True, help="Also read unchanged files. Nothing is duplicated or restored.")
@click.option("--no-routes", is_flag=True, help="Ignore `helix route`, and import into one home.")
@key_file_option
@yes_option
@add_common_options
def import_files(
    paths: tuple[Path, ...],
    dry_run: bool,
    scope: str | None,
    origin: Origin,
    again: bool,
    no_routes: bool,
    key_file: Path | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Import transcripts, chat exports, other stores' exports, documents and .dna files.

    Reads Claude Code, Codex, ChatGPT, Claude.ai, mem0, the MCP memory server, Helix's JSONL, Markdown and text.
    With no PATH, find the histories of Claude Code and Codex, show them by project, and ask for confirmation.
    """
    from helix.importers.survey import ImportRouter, find_histories, require_existing_paths, summarize_projects

    files = require_existing_paths(paths) or find_histories()
    # The current directory's route must not receive other projects' conversations. It is only the fallback home, for
    # files that have no route and that no agent wrote.
    if no_routes:
        home, fallback_home = get_selected_home(), None
    else:
        home = get_explicit_home()
        fallback_home = None if home else get_selected_home()
    router = ImportRouter(not no_routes, fallback_home)
    if dry_run or not paths:
        projects, preview = summarize_projects(files, router, scope=scope, count_notes=dry_run)
        if as_json and (dry_run or not projects):
            print_json(vars(preview) | {"projects": projects, "dry_run": dry_run})
        elif not files:
            click.echo("Found no history of Claude Code or Codex. To import other files, run: helix import PATH")
        else:
            _print_projects(projects, err=as_json)
            if dry_run:
                _print_problems(preview)
        if dry_run or not projects:
            return
        require_confirmation("Import these?", yes)

    # A .dna file is imported into the store that other commands use in this directory.
    if paths and all(path.suffix.lower() == ".dna" for path in paths):
        home = fallback_home or home
    if is_store_restore(home, paths):
        join_store(home, str(paths[0]), None, key_file, as_json)
        return

    from helix.api.homes import has_store
    from helix.api.store import Helix

    if not has_store(home):  # reject invalid input before creating a store
        projects, preview = summarize_projects(files, router)
        if preview.unread and not projects:
            _finish_import(preview, as_json)
    try:
        with Helix.open(home) as store, show_progress("Importing", "KB") as progress:
            report = store.import_files(
                files,
                scope=scope,
                origin=origin,
                again=again,
                routes=not no_routes,
                elsewhere=fallback_home,
                progress=lambda completed, total: progress(completed >> 10, total >> 10),
            )
    except KeyboardInterrupt:
        click.echo("\nStopped. Imported memories are kept; run the same command to resume.", err=True)
        sys.exit(_INTERRUPTED_EXIT_CODE)
    _finish_import(report, as_json)


def _finish_import(report: ImportReport, as_json: bool) -> None:
    """Print `report`. Raise `InvalidInput` if there were files and none could be read."""
    if as_json:
        print_json(report)
    else:
        _print_report(report)
    if report.unread and not report.files:
        raise InvalidInput("no file could be imported; `helix import --help` lists the formats")


def _print_projects(projects: list[ProjectSummary], *, err: bool) -> None:
    width = max((len(project.scope) for project in projects), default=0)
    for project in projects:
        size = f"{project.size / 1e6:,.1f} MB" if project.size >= 1e5 else f"{-(-project.size // 1000)} KB"
        columns = [project.scope.ljust(width), format_count(project.files, "file").rjust(11), size.rjust(10)]
        columns += [] if project.notes is None else [format_count(project.notes, "note").rjust(12)]
        columns += [", ".join(project.agents), f"to {project.home}" if project.home else ""]
        click.echo(sanitize_output("  ".join(filter(None, columns))), err=err)


def _print_report(report: ImportReport) -> None:
    _print_problems(report)
    unchanged = f" ({report.unchanged_files:,} unchanged)" if report.unchanged_files else ""
    counts = (f"{getattr(report, name):,} {name}" for name in ("added", "changed", "skipped", "quarantined", "masked"))
    click.echo(f"{format_count(report.files, 'file')}{unchanged}: {', '.join(counts)}")
    details = {
        "Masked": ", ".join(f"{count:,} {kind}" for kind, count in report.kinds.most_common()),
        "Routed": ", ".join(f"{count:,} to {home}" for home, count in report.homes.items()),
        "Skipped because they were forgotten or erased": report.removed,
        "Forgotten because they were removed from their document": report.forgotten,
        "Restored because they are back in their document": report.restored,
        "Documents that were renamed or moved": report.moved,
        "Pending in `helix review`": report.quarantined,
    }
    for label, value in details.items():
        if value:
            click.echo(sanitize_output(f"{label}: {value}"))


def _print_problems(report: ImportReport) -> None:
    """Print the unreadable files, the damaged records and the counts of ignored records to stderr."""
    file_lines = [f"{problem.file}: {problem.cause}" for problem in report.problems if problem.line is None]
    record_lines = [
        f"{problem.file}:{problem.line}: {problem.cause}" for problem in report.problems if problem.line is not None
    ]
    for lines, total, noun in ((file_lines, report.unread, "file"), (record_lines, report.damaged, "record")):
        for line in lines[:_MAX_PROBLEM_COUNT]:
            click.echo(sanitize_line(line), err=True)
        if total:
            hint = "; --json lists more" if total > _MAX_PROBLEM_COUNT else ""
            click.echo(f"Not imported: {format_count(total, noun)}{hint}", err=True)
    if report.ignored:
        counts = ", ".join(f"{count:,} {reason}" for reason, count in report.ignored.items())
        click.echo(f"Records ignored: {counts}", err=True)
