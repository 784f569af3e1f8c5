import json
import os
import subprocess
import sys
import tomllib

import pytest
from agent_files import user_home  # noqa: F401

from helix import HelixError
from helix.clients.connect import (
    CLIENTS,
    HOOK_EVENTS,
    LaunchConfig,
    check_connections,
    configure_client,
    plan_connection,
)
from helix.clients.jsonc import JsonDocument

SECRET = "hunter" + "2-of-another-server"
JSON_TEMPLATE = (
    '{\n  // mine\n  "%s": {\n    "other": {"command": "x", "env": {"TOKEN": "%s"}} // keep\n  },\n  "n": 1.50\n}\n'
)
TOML_SETTINGS = f'# mine\nmodel = "m"  # keep\n\n[mcp_servers.other]\ncommand = "x"\nenv = {{ TOKEN = "{SECRET}" }}\n'
SERVER_KEYS = {"claude-code": "mcpServers", "codex": "mcp_servers", "cursor": "mcpServers", "vscode": "servers"}


def write_settings(client, text=None, file_index=0):
    path = plan_connection(client, None)[file_index].path
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        (text or (TOML_SETTINGS if client == "codex" else JSON_TEMPLATE % (SERVER_KEYS[client], SECRET))).encode()
    )
    return path


def read_servers(client, path):
    text = path.read_text(encoding="utf-8-sig")
    return (tomllib.loads(text) if client == "codex" else JsonDocument(text).data)[SERVER_KEYS[client]]


def get_status(client):
    return next(status for status in check_connections() if status.client == client)


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("client", CLIENTS)
def test_connect_is_idempotent_and_disconnect_restores_original_bytes(client, windows, tmp_path):
    path = write_settings(client)
    if windows:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    original_bytes = path.read_bytes()
    assert not get_status(client).connected
    changes = [
        change for file in configure_client(client, LaunchConfig(tmp_path / "my home")) for change in file.changes
    ]
    entry = read_servers(client, path)["helix"]
    assert [entry["command"], *entry["args"][1:]] == [
        sys.executable,
        "-m",
        "helix",
        "mcp",
        "--home",
        str(tmp_path / "my home"),
    ]
    assert entry["env"]["HELIX_KEYSTORE"] == "file"
    assert read_servers(client, path)["other"]["env"] == {"TOKEN": SECRET}
    assert (get_status(client).connected, get_status(client).problem) == (True, None)
    assert not any(file.changes for file in configure_client(client, LaunchConfig(tmp_path / "my home")))
    changes += [change for file in configure_client(client, None) for change in file.changes]
    assert path.read_bytes() == original_bytes
    assert changes
    assert SECRET not in "".join(changes)


@pytest.mark.parametrize("client", CLIENTS)
def test_connect_creates_missing_files_and_disconnect_does_not(client):
    assert not any(file.path.exists() for file in configure_client(client, None))
    assert "helix" in read_servers(client, configure_client(client, LaunchConfig())[0].path)


@pytest.mark.parametrize(
    "text",
    [
        'mcp_servers = { other = { command = "x" } }\n',
        'mcp_servers.other.command = "x"\nmodel = "m"\n',
        '[mcp_servers.other]\ncommand = "x"\n\n# why\n[profiles.a]\nb = 1\n\n[mcp_servers.more]\ncommand = "y"\n',
        '[mcp_servers.other]\ncommand = "x"\n\n# about the profile\n[profiles.a]\nb = 1',
    ],
)
def test_connect_preserves_every_toml_table_syntax(text):
    path = write_settings("codex", text)
    configure_client("codex", LaunchConfig())
    data = tomllib.loads(path.read_text(encoding="utf-8"))
    assert data["mcp_servers"].pop("helix")["env"]["HELIX_KEYSTORE"] == "file"
    assert data == tomllib.loads(text)
    configure_client("codex", None)
    assert tomllib.loads(path.read_text()) == tomllib.loads(text)
    assert path.read_text().count("#") == text.count("#")


def test_disconnect_preserves_comment_after_helix_table():
    path = write_settings("codex")
    configure_client("codex", LaunchConfig())
    path.write_bytes(path.read_bytes() + b"\n# about the profile\n[profiles.a]\nb = 1\n")
    configure_client("codex", None)
    assert path.read_text() == TOML_SETTINGS + "\n# about the profile\n[profiles.a]\nb = 1\n"


def test_connect_and_disconnect_preserve_user_hooks():
    user_settings = {
        "hooks": {"Stop": [{"hooks": [{"type": "command", "command": "helix hook && say done"}]}]},
        "model": "m",
    }
    path = write_settings("claude-code", json.dumps(user_settings, indent=4), file_index=1)
    configure_client("claude-code", LaunchConfig(python="/old place/python"))
    assert "does not exist" in get_status("claude-code").problem
    configure_client("claude-code", LaunchConfig())
    hooks = json.loads(path.read_bytes())["hooks"]
    assert {event: len(hooks[event]) for event in hooks} == dict.fromkeys(HOOK_EVENTS, 1) | {"Stop": 2}
    assert get_status("claude-code").problem is None
    configure_client("claude-code", None)
    assert path.read_text() == json.dumps(user_settings, indent=4)


def test_session_end_hook_equals_stop_hook():
    hooks = json.loads(configure_client("claude-code", LaunchConfig())[1].path.read_bytes())["hooks"]
    assert hooks["SessionEnd"] == hooks["Stop"]


def test_status_reports_missing_hook():
    configure_client("claude-code", LaunchConfig())[1].path.unlink()
    assert "missing" in get_status("claude-code").problem


def test_status_reports_disabled_hooks():
    write_settings("claude-code", '{"disableAllHooks": true}', file_index=1)
    configure_client("claude-code", LaunchConfig())
    assert "disable" in get_status("claude-code").problem


@pytest.mark.skipif(os.name == "nt", reason="needs a POSIX shell")
def test_hook_command_is_shell_quoted(tmp_path):
    program = tmp_path / "it's $here" / "python"
    program.parent.mkdir()
    program.write_text('#!/bin/sh\nprintf "%s\\n" "$HELIX_CONFIG" "$@"')
    program.chmod(0o700)
    launch = LaunchConfig(tmp_path / "a b", str(program), {"HELIX_CONFIG": "/it's c"})
    output = subprocess.check_output(["sh", "-c", launch.build_hook_command()], text=True)
    assert output.splitlines() == ["/it's c", "-P", "-m", "helix", "hook", "--home", str(tmp_path / "a b")]
    configure_client("claude-code", launch)
    assert get_status("claude-code").problem is None
    assert not any(file.changes for file in configure_client("claude-code", launch))


@pytest.mark.parametrize("client", ["cursor", "codex"])
def test_user_additions_to_helix_entry_are_preserved_and_not_displayed(client, tmp_path):
    path = configure_client(client, LaunchConfig(tmp_path / "old"))[0].path
    file = plan_connection(client, LaunchConfig(tmp_path / "old"))[0]
    file.set_value(
        (SERVER_KEYS[client], "helix", "args"), [*read_servers(client, path)["helix"]["args"], "--scope", SECRET]
    )
    file.set_value((SERVER_KEYS[client], "helix", "env", "MINE"), SECRET)
    file.save_changes()
    changes = configure_client(client, LaunchConfig(environment={}))[0].changes
    entry = read_servers(client, path)["helix"]
    assert entry["args"] == ["-P", "-m", "helix", "mcp", "--scope", SECRET]
    assert entry["env"]["MINE"] == SECRET
    assert "HELIX_KEYSTORE" not in entry["env"]
    assert SECRET not in "".join(changes)


@pytest.mark.skipif(os.name == "nt", reason="needs symlinks and POSIX permissions")
def test_connect_preserves_symlink_and_permissions(tmp_path):
    symlink = write_settings("cursor")
    target = symlink.rename(tmp_path / "dotfiles.json")
    target.chmod(0o640)
    symlink.symlink_to(target)
    configure_client("cursor", LaunchConfig())
    assert symlink.is_symlink()
    assert "helix" in read_servers("cursor", target)
    assert target.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("client", "text", "cause"),
    [
        ("cursor", '{\n"a": "' + SECRET + '" "b"}', "line 2"),
        ("cursor", "[]", "top level"),
        ("cursor", '{"mcpServers": []}', "mcpServers"),
        ("cursor", '{"mcpServers": {"helix": {"command": "helix-db"}}}', "another server"),
        ("codex", f"a = 1\nb = {SECRET}\n", "line 2"),
    ],
)
def test_invalid_settings_file_is_not_modified(client, text, cause):
    path = write_settings(client, text)
    with pytest.raises(HelixError, match=cause) as error:
        configure_client(client, LaunchConfig())
    assert SECRET not in str(error.value)
    assert path.read_text() == text


def test_neither_file_is_written_if_one_is_invalid():
    state_file = plan_connection("claude-code", None)[0].path
    write_settings("claude-code", "{", file_index=1)
    with pytest.raises(HelixError):
        configure_client("claude-code", LaunchConfig())
    assert not state_file.exists()
    assert "syntax error" in get_status("claude-code").problem
