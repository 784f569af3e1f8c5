"""Gives every test its own user directories, home, keystore and settings. Only the model caches are shared."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from helix.models.hub import get_model_cache_directory

AGENT_VARIABLE_PREFIXES = ("CLAUDE", "CODEX", "GEMINI", "CURSOR", "AI_AGENT")
USER_DIRECTORIES = {
    "HOME": ".",
    "USERPROFILE": ".",
    "APPDATA": "AppData/Roaming",
    "LOCALAPPDATA": "AppData/Local",
    "XDG_CACHE_HOME": ".cache",
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
}

# Both defaults derive from HOME, so they are resolved before any fixture replaces it.
os.environ["HELIX_MODELS"] = str(get_model_cache_directory())
os.environ.setdefault("HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "huggingface"))
settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def isolate_environment(tmp_path_factory, monkeypatch):
    """Point every per-user setting at new directories, and return the one for Helix's and the agents' files."""
    for name in list(os.environ):
        if name.startswith((*AGENT_VARIABLE_PREFIXES, "XDG_")):
            monkeypatch.delenv(name)
    user_home = tmp_path_factory.mktemp("user-home")
    for name, relative_path in USER_DIRECTORIES.items():
        monkeypatch.setenv(name, str(user_home / relative_path))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path_factory.mktemp("runtime")))
    root = tmp_path_factory.mktemp("user")
    monkeypatch.setenv("HELIX_KEYSTORE", "file")
    monkeypatch.setenv("HELIX_CONFIG", str(root / "config"))
    monkeypatch.setenv("HELIX_HOME", str(root / "home"))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(root / "claude"))
    monkeypatch.setenv("CODEX_HOME", str(root / "codex"))
    return root


@pytest.fixture(scope="session", autouse=True)
def isolated_session(tmp_path_factory):
    """Isolate module- and session-scoped fixtures, which are set up before `isolated_environment`."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        isolate_environment(tmp_path_factory, monkeypatch)
        yield


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(isolate_environment(tmp_path_factory, monkeypatch))


@pytest.fixture
def clock():
    from stores import FakeClock

    return FakeClock()


@pytest.fixture
def store(tmp_path, clock):
    """A new store that uses the real models and the `clock` fixture."""
    from stores import open_store

    with open_store(tmp_path / "a", clock) as new_store:
        yield new_store
