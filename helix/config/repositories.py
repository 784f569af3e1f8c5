"""The project scope of a directory. Git's files are read directly, because running git is too slow for a hook."""

import os
import re
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path

from helix.events.open_files import read_text_file

_REMOTE_URL_PATTERN = re.compile(
    r"[a-z][a-z0-9+.-]*://(?:.*@)?(?P<host>\[[^\]]*\]|[^/:]+)(?::\d*)?(?P<path>.*)", re.I | re.S
)
# The host has at least two characters: a single letter is a Windows drive.
_SCP_REMOTE_PATTERN = re.compile(r"(?:[^/]*@)?(?P<host>\[[^\]]*\]|[^/\\:]{2,}):(?P<path>.*)", re.S)
_CONFIG_SECTION_PATTERN = re.compile(r'\s*\[\s*([\w-]+)(?:\s+"(.*?)")?\s*\](.*)')
_CONFIG_SETTING_PATTERN = re.compile(r'\s*([\w-]+)\s*=\s*(?:"(.*?)"|([^#;]*))')
_AZURE_REMOTE_PATTERN = re.compile(
    r"(?:ssh\.dev\.azure\.com|vs-ssh\.visualstudio\.com)/v3/|dev\.azure\.com/|(?P<org>[\w-]+)\.visualstudio\.com"
    r"(?:/defaultcollection)?(?=/)"
)
_SSH_HOST_ALIASES = {
    "ssh.github.com": "github.com",
    "altssh.gitlab.com": "gitlab.com",
    "altssh.bitbucket.org": "bitbucket.org",
}


@dataclass(frozen=True)
class GitRepository:
    """A git working tree: its `root`, and the git directory that it shares with its other worktrees."""

    root: Path
    common_directory: Path

    @property
    def scope(self) -> str:
        """The scope of its remote, preferring `origin`. Without a remote, a scope that is stable on this filesystem."""
        settings = _parse_git_config(self.common_directory / "config")
        remotes = [(name, url) for section, name, key, url in settings if (section, key) == ("remote", "url") and url]
        if remotes:
            url = _expand_url_alias(min(remotes, key=lambda remote: remote[0] != "origin")[1], settings)
            return get_remote_scope(os.path.normpath(self.root / url) if url.startswith(".") else url)
        # `git init` writes this file once, and moving the repository preserves its inode and mtime.
        description = self.common_directory / "description"
        if description.exists():
            file_status = description.stat()
            return f"project:local/{_compute_fingerprint(f'{file_status.st_ino} {file_status.st_mtime_ns}')}"
        return f"project:local/{_compute_fingerprint(str(self.common_directory.stat().st_ino))}"


def find_repository(directory: str | os.PathLike[str]) -> GitRepository | None:
    """Return the innermost working tree that contains `directory`, or None."""
    start = Path(os.path.realpath(directory))
    for root in (start, *start.parents):
        git_directory = root / ".git"
        if (
            linked_path := _read_text_or_empty(git_directory).partition("gitdir:")[2].strip()
        ):  # a worktree or a submodule
            git_directory = root / linked_path
        common_directory = Path(
            os.path.realpath(git_directory / _read_text_or_empty(git_directory / "commondir").strip())
        )
        if _read_text_or_empty(git_directory / "HEAD") or _read_text_or_empty(common_directory / "config"):
            return GitRepository(root, common_directory)
    return None


def find_project_scope(directory: str | os.PathLike[str]) -> str | None:
    """Return the scope of the git repository that contains `directory`, or None if there is none."""
    repository = find_repository(directory)
    return repository.scope if repository else None


def get_working_scope(directory: str | os.PathLike[str]) -> str:
    """Return the scope of an agent's conversation in `directory`. It is never the global scope.

    It is the repository's scope or, if `directory` is outside any repository or was deleted, derived from the path.
    """
    path = os.fspath(directory)
    if Path(path).is_absolute():
        repository = find_repository(path)
        # A deleted project must not get the scope of a dotfiles repository rooted at the user's home directory.
        if repository and (os.path.exists(path) or repository.root != Path.home().resolve()):  # noqa: PTH110
            return repository.scope
        path = os.path.realpath(path)
    return _get_path_scope(path)


def get_remote_scope(url: str) -> str:
    """Return the scope of the git remote `url`: its lowercase host and path, without protocol, credentials or port."""
    url = url.strip()
    match = _REMOTE_URL_PATTERN.fullmatch(url) or ("://" not in url and _SCP_REMOTE_PATTERN.fullmatch(url))
    if not match or url.startswith("file:"):
        return _get_path_scope(url.removeprefix("file://").rstrip("/\\").removesuffix(".git"))
    host = match["host"].lower().removeprefix("www.")
    path = re.split(r"[?#]", match["path"].lower())[0].strip("/").removesuffix(".git").rstrip("/")
    location = f"{_SSH_HOST_ALIASES.get(host, host)}/{path}"
    if azure_match := _AZURE_REMOTE_PATTERN.match(location):
        location = f"dev.azure.com/{azure_match['org'] or ''}{location[azure_match.end() :]}".replace("/_git/", "/")
    return f"project:{location}"


def _get_path_scope(path: str) -> str:
    """Return a local scope made of the last component of `path` and a hash of all its components."""
    parts = [part for part in re.split(r"[/\\]", path) if part]
    is_home = len(parts) < 2 or parts[-2].lower() in ("home", "users")  # the last part is then a username
    name = "home" if is_home else re.sub(r"\W+", "-", parts[-1].lower()).strip("-")[:40]
    return f"project:local/{name}-{_compute_fingerprint('/'.join(parts))}"


def _compute_fingerprint(text: str) -> str:
    return blake2b(text.encode(errors="replace"), digest_size=4).hexdigest()


def _expand_url_alias(url: str, repository_settings: list[tuple[str, str, str, str]]) -> str:
    """Return `url` with the longest matching `insteadOf` alias expanded."""
    user_settings = [
        *_parse_git_config(Path.home() / ".gitconfig"),
        *_parse_git_config(Path.home() / ".config/git/config"),
    ]
    aliases = [
        (prefix, expansion)
        for section, expansion, key, prefix in user_settings + repository_settings
        if (section, key) == ("url", "insteadof")
    ]
    # An alias for a full URL selects a mirror or another protocol, and does not identify the project.
    matching_aliases = [alias for alias in aliases if url.startswith(alias[0]) and "://" not in url and "@" not in url]
    prefix, expansion = max(matching_aliases, key=lambda alias: len(alias[0]), default=("", ""))
    return expansion + url.removeprefix(prefix)


def _parse_git_config(file: Path) -> list[tuple[str, str, str, str]]:
    """Return (section, subsection, key, value) for each setting in the git configuration `file`."""
    settings = []
    section = subsection = ""
    for line in _read_text_or_empty(file).splitlines():
        if header := _CONFIG_SECTION_PATTERN.match(line):
            section, subsection, line = header[1].lower(), header[2] or "", header[3]
        if setting := _CONFIG_SETTING_PATTERN.match(line):
            settings.append((section, subsection, setting[1].lower(), (setting[2] or setting[3] or "").strip()))
    return settings


def _read_text_or_empty(file: Path) -> str:
    """Return the text of `file`, or "" if it cannot be read."""
    try:
        return read_text_file(file, errors="surrogateescape")
    except OSError:
        return ""
