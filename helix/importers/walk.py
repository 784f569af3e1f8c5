"""Directory traversal for imports, which skips git-ignored files and the files of a Helix home."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

from pathspec import GitIgnoreSpec
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from helix.config.repositories import find_repository
from helix.events.open_files import read_text_file
from helix.importers.items import UnreadFile
from helix.storage.home import is_home_file

# Claude Code stores tool output in tool-results, next to its transcripts.
_EXCLUDED_NAMES = frozenset(
    (".git", ".hg", ".jj", ".svn", "__pycache__", "node_modules", "site-packages", "tool-results")
)
_IgnoreRules = tuple[tuple[Path, GitIgnoreSpec], ...]


class CandidateFile(NamedTuple):
    """A file to import, with its resolved `path` and its `size` in bytes.

    `is_explicit` means that the user passed this path, and `is_in_checkout` that the traversal reached it through the
    root of a git checkout.
    """

    path: Path
    is_explicit: bool
    size: int
    is_in_checkout: bool = False


def walk_paths(paths: Iterable[Path]) -> Iterator[CandidateFile | UnreadFile]:
    """Yield each file under `paths` once, sorted by name within a directory. Explicit files bypass ignore rules."""
    seen = set()
    for raw_path in paths:
        path = Path(os.path.realpath(raw_path))
        for entry in (
            _walk_directory(path, path, _load_inherited_rules(path))
            if path.is_dir()
            else [_check_regular_file(path, is_explicit=True)]
        ):
            if entry not in seen and (isinstance(entry, UnreadFile) or entry.path not in seen):
                seen.add(entry if isinstance(entry, UnreadFile) else entry.path)
                yield entry


def _check_regular_file(path: Path, *, is_explicit: bool, is_in_checkout: bool = False) -> CandidateFile | UnreadFile:
    """Return a `CandidateFile` if `path` is a regular file, else an `UnreadFile`."""
    try:
        file_stat = path.stat()
    except OSError as error:
        return UnreadFile(str(path), f"cannot be read ({error.strerror})")
    is_file = S_ISREG(file_stat.st_mode)  # reading a pipe would block
    return (
        CandidateFile(path, is_explicit, file_stat.st_size, is_in_checkout)
        if is_file
        else UnreadFile(str(path), "not a regular file")
    )


def _walk_directory(
    root: Path, directory: Path, rules: _IgnoreRules, is_in_checkout: bool = False
) -> Iterator[CandidateFile | UnreadFile]:
    """Yield the files under `directory` recursively. Skip symlinks, and report those that point outside `root`."""
    try:
        with os.scandir(directory) as scanner:
            entries = sorted(scanner, key=lambda entry: entry.name)
        rules = (
            *rules,
            *_load_ignore_rules(directory, directory / ".git/info/exclude"),
            *_load_ignore_rules(directory, directory / ".gitignore"),
        )
    except OSError as error:
        yield UnreadFile(str(directory), f"cannot be read ({error.strerror})")
        return
    is_in_checkout = is_in_checkout or (
        any(entry.name == ".git" for entry in entries) and directory != Path.home().resolve()
    )
    for entry in entries:
        path, is_directory = directory / entry.name, entry.is_dir(follow_symlinks=False)
        if entry.name in _EXCLUDED_NAMES or is_home_file(path) or _is_ignored(path, is_directory, rules):
            continue
        if is_directory:
            yield from _walk_directory(root, path, rules, is_in_checkout)
        elif not entry.is_symlink():
            yield _check_regular_file(path, is_explicit=False, is_in_checkout=is_in_checkout)
        elif not Path(os.path.realpath(path)).is_relative_to(root):  # a cloned repository can link to any private file
            yield UnreadFile(
                str(path), "a symlink to a path outside the imported directory; pass it explicitly to import it"
            )


def _load_inherited_rules(directory: Path) -> _IgnoreRules:
    """Return the ignore rules of the ancestors of `directory`, up to the repository root."""
    repository = find_repository(directory)
    if not repository:
        return ()
    rules = _load_ignore_rules(repository.root, repository.common_directory / "info/exclude")
    for ancestor in reversed(directory.parents):
        if ancestor.is_relative_to(repository.root):
            rules += _load_ignore_rules(ancestor, ancestor / ".gitignore")
    return rules


def _load_ignore_rules(base_directory: Path, ignore_file: Path) -> _IgnoreRules:
    """Return the rules in `ignore_file`, which apply relative to `base_directory`, or none if it does not exist."""
    if not ignore_file.is_file():
        return ()
    patterns: list[GitIgnoreSpecPattern] = []
    for line in read_text_file(ignore_file, errors="replace").splitlines():
        with suppress(ValueError):  # git also skips invalid patterns
            patterns.append(GitIgnoreSpecPattern(line))
    return ((base_directory, GitIgnoreSpec(patterns)),)


def _is_ignored(path: Path, is_directory: bool, rules: _IgnoreRules) -> bool:
    """Return whether `rules` ignore `path`. The innermost ignore file with a matching pattern decides."""
    for base_directory, spec in reversed(rules):
        is_ignored = spec.check_file(path.relative_to(base_directory).as_posix() + "/" * is_directory).include
        if is_ignored is not None:
            return is_ignored
    return False
