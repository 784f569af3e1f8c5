"""Discovery of importable files and of the home that each one goes to, without opening a store."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from helix.config.agent_paths import get_claude_directory, get_codex_directory
from helix.config.routes import find_routed_home
from helix.events.errors import InvalidInput
from helix.importers.formats import InputFile, open_input
from helix.importers.items import IgnoredRecord, InvalidRecord, ParsedNote, UnreadFile
from helix.importers.report import ImportReport
from helix.importers.walk import CandidateFile, walk_paths

ImportPaths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class ImportRouter:
    """Selects the home for each file. A file with no route that no agent wrote goes to `elsewhere`, if that is set."""

    def __init__(self, routes: bool = True, elsewhere: str | os.PathLike[str] | None = None) -> None:
        self._find_routed_home = cache(find_routed_home) if routes else lambda _: None
        self._fallback_home = Path(os.path.realpath(elsewhere)) if elsewhere else None

    def resolve_home(self, file: InputFile) -> Path | None:
        """Return the home for `file`, or None for the store that runs the import."""
        routed_home = self._find_routed_home(file.directory) if file.directory else None
        return routed_home or (None if file.agent_name else self._fallback_home)


@dataclass
class ProjectSummary:
    """Totals for the files of one scope that go to one home. `size` is in bytes; `notes` is None unless counted."""

    scope: str
    home: str | None
    files: int = 0
    size: int = 0
    notes: int | None = None
    agents: list[str] = field(default_factory=list)


def find_histories() -> list[Path]:
    """Return the paths of this machine's Claude Code and Codex transcripts, and of Claude Code's memory files."""
    claude_projects, codex_directory = get_claude_directory() / "projects", get_codex_directory()
    paths = [
        *claude_projects.glob("*/*.jsonl"),
        *claude_projects.glob("*/*/subagents/**/agent-*.jsonl"),
        *claude_projects.glob("*/memory/*.md"),
    ]
    for subdirectory in ("sessions", "archived_sessions"):
        for suffix in ("jsonl", "jsonl.zst"):  # excludes the partial *.tmp files that Codex writes while compressing
            paths += codex_directory.glob(f"{subdirectory}/**/rollout-*.{suffix}")
    return sorted(path for path in paths if path.is_file() and path.stat().st_size)


def require_existing_paths(paths: ImportPaths) -> list[Path]:
    """Return `paths` as a list with `~` expanded. Raise `InvalidInput` if one does not exist."""
    expanded_paths = [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if missing_path := next((path for path in expanded_paths if not os.path.lexists(path)), None):
        raise InvalidInput(f"{missing_path} does not exist; check the path")
    return expanded_paths


def list_candidate_files(paths: ImportPaths, report: ImportReport) -> list[CandidateFile]:
    """Return the files under `paths`, and add the unreadable ones to `report`."""
    files = []
    for entry in walk_paths(require_existing_paths(paths)):
        if isinstance(entry, UnreadFile):
            report.add_unread_file(entry)
        else:
            files.append(entry)
    return files


def summarize_projects(
    paths: ImportPaths, router: ImportRouter, *, scope: str | None = None, count_notes: bool = False
) -> tuple[list[ProjectSummary], ImportReport]:
    """Return a summary for each project, largest first, and a report of the problems.

    `scope` overrides each file's scope. Only the start of each file is read unless `count_notes` is set.
    """
    report = ImportReport()
    projects: dict[tuple[str, Path | None], ProjectSummary] = {}
    for candidate in list_candidate_files(paths, report):
        with open_input(candidate) as file:
            if isinstance(file, UnreadFile):
                report.add_unread_file(file)
                continue
            note_counts = _count_notes_by_scope(file, report) if count_notes else {file.get_scope(): None}
            home = router.resolve_home(file)
            report.files += bool(note_counts)
            for file_scope, note_count in note_counts.items():
                target_scope = scope or file_scope
                project = projects.setdefault(
                    (target_scope, home), ProjectSummary(target_scope, str(home) if home else None)
                )
                project.files += 1
                project.size += file.size
                project.notes = None if note_count is None else (project.notes or 0) + note_count
                project.agents = sorted({*project.agents, *([file.agent_name] if file.agent_name else [])})
    return sorted(projects.values(), key=lambda project: -project.size), report


def _count_notes_by_scope(file: InputFile, report: ImportReport) -> dict[str, int | None]:
    """Return the note count of `file` by scope (None for a .dna archive), and add its problems to `report`."""
    if file.format == "archive":
        return {file.get_scope(): None}
    counts: dict[str, int] = {}
    for item in file.iter_items():
        match item:
            case ParsedNote():
                counts[item.note.scope] = counts.get(item.note.scope, 0) + 1
            case InvalidRecord():
                report.add_invalid_record(file.source, item)
            case IgnoredRecord():
                report.ignored[item.reason] += 1
            case UnreadFile():
                report.add_unread_file(item)
    return dict(counts)
