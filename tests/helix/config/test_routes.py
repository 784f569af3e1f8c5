import pytest

from helix import HelixError
from helix.config.routes import add_route, find_routed_home, get_routes_file, list_routes, remove_route


@pytest.fixture(autouse=True)
def work_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HELIX_CONFIG", str(tmp_path / "config"))
    (tmp_path / "work/client").mkdir(parents=True)
    return tmp_path / "work"


def test_innermost_route_applies_even_to_deleted_directory(tmp_path, work_directory):
    add_route(work_directory, tmp_path / "work-home")
    add_route(work_directory / "client", tmp_path / "client-home")
    assert find_routed_home(work_directory / "deleted/src") == tmp_path / "work-home"
    assert find_routed_home(work_directory / "client/app") == tmp_path / "client-home"
    assert find_routed_home(tmp_path / "workshop") is None
    remove_route(work_directory / "client")
    assert list_routes() == {work_directory: tmp_path / "work-home"}


def test_unrouted_worktree_uses_route_of_main_repository(tmp_path, work_directory):
    git_directory = work_directory / "client/.git/worktrees/feature"
    git_directory.mkdir(parents=True)
    (git_directory / "HEAD").write_text("ref: refs/heads/feature\n")
    (git_directory / "commondir").write_text("../..\n")
    (tmp_path / "feature").mkdir()
    (tmp_path / "feature/.git").write_text(f"gitdir: {git_directory}\n")
    add_route(work_directory, tmp_path / "work-home")
    assert find_routed_home(tmp_path / "feature") == tmp_path / "work-home"


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b'{\n"a": "b"\n"c"}', "at line 3"), (b"", "is empty"), (b'{"caf\xe9": "b"}', "not UTF-8"), (b"[1]", "object")],
)
def test_corrupt_routes_file_raises_with_cause(tmp_path, work_directory, content, cause):
    add_route(work_directory, tmp_path / "work-home")
    get_routes_file().write_bytes(content)
    with pytest.raises(HelixError, match=rf"routes\.json .*{cause}"):
        find_routed_home(work_directory)


def test_invalid_arguments_leave_routes_unchanged(tmp_path, work_directory):
    with pytest.raises(HelixError, match="not a directory"):
        add_route(tmp_path / "typo", tmp_path / "work-home")
    with pytest.raises(HelixError, match="no route"):
        remove_route(work_directory)
    assert list_routes() == {}
