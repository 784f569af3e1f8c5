"""Configuration of coding agents to start Helix: its MCP server and, for Claude Code, its hooks."""

import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import user_config_path

from helix.clients.settings_file import SettingsFile
from helix.config.agent_paths import get_claude_directory, get_claude_state_path, get_codex_directory
from helix.events.errors import HelixError, InvalidInput

CLIENTS = ("claude-code", "codex", "cursor", "vscode")
# Stop can fire before the last response is in the transcript, and never fires for a turn that the user interrupts.
HOOK_EVENTS = ("SessionStart", "UserPromptSubmit", "Stop", "PreCompact", "SessionEnd")
_HOOK_TIMEOUT_SECONDS = 15
# An editor started from the desktop inherits none of the shell's variables, and Codex forwards few of them.
_FORWARDED_VARIABLES = (
    "HELIX_KEYSTORE",
    "HELIX_CONFIG",
    "HELIX_MODELS",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
)
_KEYRING_VARIABLES = ["DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"]
_HELIX_HOOK_PATTERN = re.compile(
    r"""(?:\w+=(?:'[^']*'|"[^"]*"|\S)*+ )*(?P<python>(?:'[^']*'|"[^"]*"|\S)++) (?:-P )?-m helix hook(?: --home .*)?"""
)


@dataclass(frozen=True)
class LaunchConfig:
    """How a client starts this installation of Helix. If `home` is None, it uses the default home."""

    home: Path | None = None
    python: str = sys.executable  # not resolved: a virtual environment's python is a symlink to the base one
    environment: Mapping[str, str] = field(
        default_factory=lambda: {name: os.environ[name] for name in _FORWARDED_VARIABLES if os.environ.get(name)}
    )

    def build_arguments(self, command: str) -> list[str]:
        """Return the interpreter's arguments for `helix COMMAND`.

        -P keeps the working directory off the import path, where a project's helix.py or json.py would be executed.
        """
        return ["-P", "-m", "helix", command, *(["--home", str(self.home)] if self.home else [])]

    def build_hook_command(self) -> str:
        """Return the hook's command line for a POSIX shell, which Claude Code uses on Windows too."""
        assignments = [f"{name}={shlex.quote(value)}" for name, value in self.environment.items()]
        return " ".join([*assignments, shlex.join([Path(self.python).as_posix(), *self.build_arguments("hook")])])


@dataclass(frozen=True)
class ConnectionStatus:
    """The connection state of one client. `problem`, if set, gives the cause and the next step."""

    client: str
    connected: bool
    problem: str | None = None


class _InstalledHook(NamedTuple):
    """A Helix hook in Claude Code's settings: its position in an event's list, and the match of its command."""

    group_index: int
    hook_index: int
    match: re.Match[str]


def plan_connection(client: str, launch: LaunchConfig | None) -> list[SettingsFile]:
    """Return the files of `client`, edited but not saved, to start Helix with `launch` or, if None, to remove it."""
    servers, key = _load_server_settings(client)
    _set_server(servers, key, _build_server_entry(client, launch) if launch else None)
    files = [servers]
    if client == "claude-code":
        files.append(SettingsFile(get_claude_directory() / "settings.json"))
        _set_hooks(files[1], launch.build_hook_command() if launch else None)
    return files


def configure_client(client: str, launch: LaunchConfig | None) -> list[SettingsFile]:
    """Apply `plan_connection` and save immediately, because a running client rewrites its files often.

    No file is saved unless all of them are writable.
    """
    files = plan_connection(client, launch)
    for file in files:
        file.check_writable()
    for file in files:
        file.save_changes()
    return files


def check_connections() -> list[ConnectionStatus]:
    """Return the status of every client. A client that was never connected has no `problem`."""
    connections = []
    for client in CLIENTS:
        try:
            connections.append(_check_connection(client))
        except HelixError as error:
            connections.append(ConnectionStatus(client, False, str(error)))
    return connections


def _check_connection(client: str) -> ConnectionStatus:
    file, key = _load_server_settings(client)
    entry = file.get_container((key, "helix"), dict)
    interpreters = [str(entry.get("command"))] if _is_helix_server(entry) else []
    expected_count, is_disabled = 1, entry.get("enabled") is False or entry.get("disabled") is True
    if client == "claude-code":
        settings = SettingsFile(get_claude_directory() / "settings.json")
        hooks = (next(_iter_helix_hooks(settings, event), None) for event in HOOK_EVENTS)
        interpreters += [hook.match["python"].strip("'\"").replace("'\"'\"'", "'") for hook in hooks if hook]
        expected_count = 1 + len(HOOK_EVENTS)
        is_disabled = settings.get_container((), dict).get("disableAllHooks") is True
    next_step = f"run `helix connect {client}`"
    if not interpreters:
        return ConnectionStatus(client, False)
    if len(interpreters) < expected_count:
        return ConnectionStatus(client, True, f"the MCP server or one of the hooks is missing; {next_step}")
    if not all(Path(interpreter).is_file() for interpreter in interpreters):
        return ConnectionStatus(client, True, f"the configured Python interpreter does not exist; {next_step}")
    if is_disabled:
        return ConnectionStatus(client, True, "the client's settings disable Helix or all hooks; enable them there")
    return ConnectionStatus(client, True)


def _load_server_settings(client: str) -> tuple[SettingsFile, str]:
    """Return the user-level settings file of `client` that lists its MCP servers, and the key of that list."""
    match client:
        case "claude-code":
            return SettingsFile(get_claude_state_path()), "mcpServers"
        case "codex":
            return SettingsFile(get_codex_directory() / "config.toml"), "mcp_servers"
        case "cursor":
            return SettingsFile(Path.home() / ".cursor/mcp.json"), "mcpServers"
        case "vscode":
            directory = Path.home() / "Library/Application Support/Code"
            if sys.platform != "darwin":
                directory = user_config_path("Code", appauthor=False, roaming=True)
            return SettingsFile(directory / "User/mcp.json"), "servers"
    raise InvalidInput(f"unknown client; choose one of {', '.join(CLIENTS)}")


def _build_server_entry(client: str, launch: LaunchConfig) -> dict[str, Any]:
    entry: dict[str, Any] = {} if client == "codex" else {"type": "stdio"}
    entry |= {"command": launch.python, "args": launch.build_arguments("mcp")}
    if client == "codex" and sys.platform == "linux":
        entry["env_vars"] = _KEYRING_VARIABLES
    # Cursor may start the server in the user's home directory, regardless of the open project.
    environment = {**launch.environment, **({"HELIX_PROJECT": "${workspaceFolder}"} if client == "cursor" else {})}
    return entry | ({"env": environment} if environment else {})


def _is_helix_server(entry: dict[str, Any]) -> bool:
    arguments = entry.get("args")
    return isinstance(arguments, list) and "-m helix mcp " in " ".join(map(str, [*arguments, ""]))


def _set_server(file: SettingsFile, key: str, new_entry: dict[str, Any] | None) -> None:
    """Add or update the Helix server under `key` in `file`, or remove it if `new_entry` is None."""
    path = (key, "helix")
    entry = file.get_container(path, dict)
    if not _is_helix_server(entry):
        if new_entry and entry:
            raise InvalidInput(f"{file.path} has another server named helix; rename or remove it, and try again")
        if new_entry:
            file.set_value(path, new_entry)
    elif new_entry is None:
        file.remove_value(path)
    else:
        _update_server(file, path, entry, new_entry)


def _update_server(file: SettingsFile, path: tuple[str, str], entry: dict[str, Any], new_entry: dict[str, Any]) -> None:
    """Update the Helix `entry` to `new_entry`, preserving the arguments, variables and keys that the user added."""
    user_arguments = entry["args"][entry["args"].index("mcp") + 1 :]
    if "--home" in user_arguments:
        del user_arguments[user_arguments.index("--home") : user_arguments.index("--home") + 2]
    if entry["args"] != new_entry["args"] + user_arguments:
        file.set_value(
            (*path, "args"),
            new_entry["args"] + user_arguments,
            display_value=new_entry["args"] + ["…"] * bool(user_arguments),
        )
    if entry.get("command") != new_entry["command"]:
        file.set_value((*path, "command"), new_entry["command"])
    for name in new_entry.keys() - entry.keys() - {"command", "env"}:
        file.set_value((*path, name), new_entry[name])
    environment = file.get_container((*path, "env"), dict)
    for name, value in new_entry.get("env", {}).items():
        if environment.get(name) != value:
            file.set_value((*path, "env", name), value)
    for name in _FORWARDED_VARIABLES:
        if name in environment and name not in new_entry.get("env", {}):
            file.remove_value((*path, "env", name))


def _iter_helix_hooks(settings: SettingsFile, event: str) -> Iterator[_InstalledHook]:
    """Yield each Helix hook that `settings` has for `event`."""
    for group_index, group in enumerate(settings.get_container(("hooks", event), list)):
        hooks = group.get("hooks") if isinstance(group, dict) else None
        for hook_index, hook in enumerate(hooks if isinstance(hooks, list) else ()):
            if isinstance(hook, dict) and (match := _HELIX_HOOK_PATTERN.fullmatch(str(hook.get("command")))):
                yield _InstalledHook(group_index, hook_index, match)


def _set_hooks(settings: SettingsFile, command: str | None) -> None:
    """Make `command` the only Helix hook of each event, or remove all Helix hooks if it is None."""
    for event in HOOK_EVENTS:
        path = ("hooks", event)
        hooks = list(_iter_helix_hooks(settings, event))
        for group_index, hook_index, _ in reversed(hooks[1:] if command else hooks):
            is_only_hook = len(settings.get_container(path, list)[group_index]["hooks"]) == 1
            settings.remove_value((*path, group_index) if is_only_hook else (*path, group_index, "hooks", hook_index))
        if command and not hooks:
            hook = {"type": "command", "command": command, "timeout": _HOOK_TIMEOUT_SECONDS}
            settings.set_value((*path, len(settings.get_container(path, list))), {"hooks": [hook]})
        elif command and hooks[0].match[0] != command:
            settings.set_value((*path, hooks[0].group_index, "hooks", hooks[0].hook_index, "command"), command)
