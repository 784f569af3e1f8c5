"""Where a home is when no argument names one."""

import os
from pathlib import Path

from helix.events.filesystem import expand_user_path


def get_environment_home() -> Path | None:
    """Return the home that $HELIX_HOME names, or None if it is unset or empty."""
    return expand_user_path(value) if (value := os.environ.get("HELIX_HOME")) else None


def get_default_home() -> Path:
    """Return $HELIX_HOME, or else `helix` in the platform's data directory."""
    if home := get_environment_home():
        return home
    from platformdirs import user_data_path

    return user_data_path("helix", appauthor=False)
