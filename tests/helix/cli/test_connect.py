import json
import os

from agent_files import user_home  # noqa: F401
from stores import run_helix


def test_connect_previews_applies_and_undoes_change(user_home):  # noqa: F811
    settings = user_home / ".claude/settings.json"
    assert "hooks.Stop" in run_helix("connect", "claude-code", "--dry-run").stdout
    assert not settings.exists()
    run_helix("connect", "claude-code")
    server = json.loads((user_home / ".claude/.claude.json").read_bytes())["mcpServers"]["helix"]
    assert server["args"][-2:] == ["--home", os.environ["HELIX_HOME"]]
    connections = json.loads(run_helix("connect", "--json").stdout)
    assert [connection["client"] for connection in connections if connection["connected"]] == ["claude-code"]
    run_helix("connect", "claude-code", "--undo")
    assert json.loads(settings.read_bytes()) == {}


def test_routes_are_added_listed_and_removed(tmp_path):
    run_helix("route", tmp_path, "--to", tmp_path / "home")
    assert json.loads(run_helix("route", "--json").stdout) == {str(tmp_path): str(tmp_path / "home")}
    assert run_helix("route", tmp_path, check=False).returncode == 2
    assert "No routes" in run_helix("route", tmp_path, "--remove").stdout
