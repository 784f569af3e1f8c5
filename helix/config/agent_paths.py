"""The paths of coding agents' files."""

import os
from pathlib import Path


def get_claude_directory() -> Path:
    """Return Claude Code's directory of settings and transcripts."""
    return _get_environment_path("CLAUDE_CONFIG_DIR") or Path.home() / ".claude"


def get_claude_state_path() -> Path:
    """Return the file that lists Claude Code's MCP servers: in `CLAUDE_CONFIG_DIR` if that is set, else in `~`."""
    return (_get_environment_path("CLAUDE_CONFIG_DIR") or Path.home()) / ".claude.json"


def get_codex_directory() -> Path:
    """Return Codex's directory of settings and rollouts."""
    return _get_environment_path("CODEX_HOME") or Path.home() / ".codex"


def _get_environment_path(variable: str) -> Path | None:
    return Path(os.environ[variable]).expanduser() if os.environ.get(variable) else None
