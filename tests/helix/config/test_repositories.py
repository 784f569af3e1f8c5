import shutil
import subprocess

import pytest

from helix.config.repositories import find_project_scope, get_remote_scope, get_working_scope

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


@pytest.fixture(autouse=True)
def user_home(tmp_path, monkeypatch):
    home = tmp_path / "user"
    home.mkdir()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    return home


def run_git(directory, *arguments):
    settings = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "protocol.file.allow=always"]
    subprocess.run(["git", "-C", directory, *settings, *arguments], check=True, capture_output=True)


def create_repository(path, remote=None):
    path.mkdir(parents=True, exist_ok=True)
    run_git(path, "init")
    run_git(path, "commit", "--allow-empty", "-m", "start")
    if remote:
        run_git(path, "remote", "add", "origin", remote)
    return path


@pytest.mark.parametrize(
    "url",
    [
        "git@github.com:Acme/shop.git",
        "github.com:acme/shop",
        "https://github.com/acme/shop/",
        "https://" + "me:p@ss/w" + "@github.com/acme/shop.git",
        "https://github.com/acme/shop.git?token=abc",
        "ssh://git@ssh.github.com:443/acme/shop.git",
        "git+ssh://git@GitHub.com/acme/shop.git\n",
    ],
)
def test_equivalent_remote_urls_have_same_scope(url):
    assert get_remote_scope(url) == "project:github.com/acme/shop"


@pytest.mark.parametrize(
    "url",
    [
        "git@ssh.dev.azure.com:v3/acme/web/shop",
        "https://acme@dev.azure.com/acme/web/_git/shop",
        "https://acme.visualstudio.com/DefaultCollection/web/_git/shop",
    ],
)
def test_equivalent_azure_urls_have_same_scope(url):
    assert get_remote_scope(url) == "project:dev.azure.com/acme/web/shop"


@pytest.mark.parametrize("path", ["/Users/first.last", "/home/first.last/shop", r"C:\Users\first.last\shop"])
def test_path_scope_omits_username(path):
    for scope in (get_remote_scope(path), get_remote_scope(f"file://{path}"), get_working_scope(path)):
        assert scope.startswith("project:local/")
        assert "first" not in scope


def test_subdirectories_and_worktrees_share_scope_but_submodules_do_not(tmp_path):
    shop = create_repository(tmp_path / "shop")
    run_git(shop, "remote", "add", "fork", "git@example.com:other/shop.git")
    run_git(shop, "remote", "add", "origin", "git@example.com:acme/shop.git")
    run_git(shop, "worktree", "add", tmp_path / "feature")
    run_git(shop, "submodule", "add", create_repository(tmp_path / "library"), "vendor")
    run_git(shop / "vendor", "remote", "set-url", "origin", "https://example.com/acme/library")
    assert (
        find_project_scope(shop / "src") == find_project_scope(tmp_path / "feature") == "project:example.com/acme/shop"
    )
    assert find_project_scope(shop / "vendor") == "project:example.com/acme/library"


def test_local_scope_is_unique_and_stable_after_move(tmp_path):
    first, second = create_repository(tmp_path / "a/shop"), create_repository(tmp_path / "b/shop")
    original_scope = find_project_scope(first)
    assert original_scope != find_project_scope(second)
    run_git(first, "commit", "--allow-empty", "-m", "more")
    assert find_project_scope(first.rename(tmp_path / "renamed")) == original_scope


def test_insteadof_alias_is_expanded(tmp_path, user_home):
    (user_home / ".gitconfig").write_text('[url "git@example.com:"]\n\tinsteadOf = ex:  # short\n')
    assert find_project_scope(create_repository(tmp_path / "shop", "ex:acme/shop")) == "project:example.com/acme/shop"


def test_deleted_project_has_distinct_scope(tmp_path, user_home):
    assert find_project_scope(tmp_path) is None
    dotfiles_scope = find_project_scope(create_repository(user_home))
    scopes = {get_working_scope(user_home / "a/shop"), get_working_scope(user_home / "b/shop"), dotfiles_scope}
    assert len(scopes) == 3
    assert all(scope.startswith("project:") for scope in scopes)
