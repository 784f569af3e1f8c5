"""Routes, which map a directory tree to a separate home. They are local to this machine and are never synced."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from helix.config.repositories import find_repository
from helix.events.errors import InvalidInput, NotFound
from helix.events.filesystem import get_config_directory
from helix.events.open_files import open_file


def get_routes_file() -> Path:
    """Return the path of the file that stores the routes."""
    return get_config_directory() / "routes.json"


def list_routes() -> dict[Path, Path]:
    """Return the home of each routed directory.

    Raise `InvalidInput` if the file is unreadable: ignoring it would write memories to the wrong store.
    """
    file = get_routes_file()
    try:
        with open_file(file) as stream:
            routes = json.load(stream)
        return {_resolve_path(directory): Path(home).expanduser() for directory, home in routes.items()}
    except FileNotFoundError:
        return {}
    except OSError as error:
        cause = f"cannot be read ({error.strerror})"
    except json.JSONDecodeError as error:
        cause = f"is not valid JSON at line {error.lineno}, column {error.colno}" if error.doc.strip() else "is empty"
    except UnicodeDecodeError:
        cause = "is not UTF-8"
    except UnicodeEncodeError:
        raise InvalidInput(f"{file} has a path that this locale cannot encode; use a UTF-8 locale") from None
    except ValueError, TypeError, AttributeError:
        cause = "is not a JSON object of directories and homes"
    raise InvalidInput(f"{file} {cause}; fix or delete it")


def find_routed_home(directory: str | os.PathLike[str]) -> Path | None:
    """Return the home of the innermost route that contains `directory`, which need not exist, or None.

    A worktree outside every route uses the route of its main repository.
    """
    routes = list_routes()
    if not routes:
        return None
    path = _resolve_path(directory)
    repository = find_repository(path)
    for start in (path, repository.common_directory) if repository else (path,):
        for parent in (start, *start.parents):
            for routed_directory, home in routes.items():
                if _is_same_directory(parent, routed_directory):
                    return home
    return None


def add_route(directory: str | os.PathLike[str], home: str | os.PathLike[str]) -> None:
    """Route `directory` and its subdirectories to `home`."""
    path, home_path = _resolve_path(directory), _resolve_path(home)
    if not os.path.isdir(path):  # noqa: PTH112
        raise InvalidInput(f"{path} is not a directory; pass the directory that contains the projects")
    if home_path.is_file():
        raise InvalidInput(f"{home_path} is a file; pass a directory for the home")
    with _edit_routes() as routes:
        routes[path] = home_path


def remove_route(directory: str | os.PathLike[str]) -> None:
    """Remove the route of `directory`. The memories in its store are not moved."""
    path = _resolve_path(directory)
    if path not in list_routes():
        raise NotFound(f"{path} has no route of its own; `helix route` lists them")
    with _edit_routes() as routes:
        routes.pop(path, None)


@contextmanager
def _edit_routes() -> Iterator[dict[Path, Path]]:
    """Yield the routes under a file lock, and save them when the block exits without an error."""
    from filelock import FileLock

    from helix.config.user_files import replace_file

    file = get_routes_file()
    with FileLock(file.with_suffix(".lock")):
        routes = list_routes()
        yield routes
        text = json.dumps({str(directory): str(home) for directory, home in sorted(routes.items())}, indent=2)
        replace_file(file, f"{text}\n".encode())


def _resolve_path(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111


def _is_same_directory(first: Path, second: Path) -> bool:
    """Return whether two paths refer to the same directory. On macOS they can differ in letter case."""
    try:
        return first == second or (str(first).casefold() == str(second).casefold() and first.samefile(second))
    except OSError:
        return False
