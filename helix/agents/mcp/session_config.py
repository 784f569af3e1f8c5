"""The scopes that a server reads and writes. They are fixed before the first tool result; no agent can change them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from helix.config.repositories import find_project_scope, get_working_scope
from helix.config.routes import find_routed_home
from helix.events.filesystem import expand_user_path


@dataclass(frozen=True)
class SessionConfig:
    """A server's home and scopes. A `read_scope` of None means every scope. `groups` is the audience of its writes."""

    home: Path | None
    directory: Path
    read_scope: str | None
    write_scope: str
    groups: tuple[str, ...]


def get_initial_directory() -> Path:
    """Return $HELIX_PROJECT if it is a directory, or else the current directory.

    If the current directory is the user's home or the root, the first directory open in Cursor takes precedence.
    """
    # Some versions of Cursor leave ${workspaceFolder} unexpanded in global settings.
    project_path = os.environ.get("HELIX_PROJECT")
    cursor_paths = os.environ.get("WORKSPACE_FOLDER_PATHS", "") if is_user_home_or_root(Path()) else ""
    candidates = (expand_user_path(path) for path in (project_path, cursor_paths, *cursor_paths.split(",")) if path)
    return next(filter(os.path.isdir, candidates), Path())


def is_user_home_or_root(directory: Path) -> bool:
    """Return whether `directory` is the user's home or the root: desktop clients start there, outside any project."""
    directory = directory.resolve()
    return directory in (Path.home().resolve(), directory.parent)


def build_session_config(directory: Path, home: Path | None, scope: str | None, groups: Sequence[str]) -> SessionConfig:
    """Return the configuration for `directory`. A route overrides `home`, which client settings pass for every project.

    Outside a repository the server reads every scope, like the command line. It still writes to the directory's own
    scope, because a global memory would appear in every project's prompts.
    """
    directory = directory.resolve()
    read_scope = scope or find_project_scope(directory)
    write_scope = read_scope or ("global" if is_user_home_or_root(directory) else get_working_scope(directory))
    return SessionConfig(find_routed_home(directory) or home, directory, read_scope, write_scope, tuple(groups))
