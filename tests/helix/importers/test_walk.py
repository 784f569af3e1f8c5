import os

import pytest
from agent_files import create_repository

from helix.importers.items import UnreadFile
from helix.importers.walk import walk_paths


def test_git_ignored_files_are_skipped_unless_explicit(tmp_path):
    repository = create_repository(tmp_path / "shop")
    for name in ("a.md", "draft.md", "build/b.md", "keep/draft.md", "node_modules/c.md"):
        (repository / "docs" / name).parent.mkdir(parents=True, exist_ok=True)
        (repository / "docs" / name).write_text("text")
    (repository / ".gitignore").write_bytes(b"\xef\xbb\xbfdraft.md\r\n!\r\nbad\\\r\nbuild/\r\n.gitignore\r\n")
    (repository / "docs/keep/.gitignore").write_text("!draft.md\n")
    candidates = walk_paths([repository / "docs", repository / "docs/a.md", repository / "docs/draft.md"])
    assert [candidate.path.relative_to(repository / "docs").as_posix() for candidate in candidates] == [
        "a.md",
        "keep/draft.md",
        "draft.md",
    ]


@pytest.mark.skipif(os.name == "nt", reason="needs symlinks and pipes")
def test_external_symlinks_and_pipes_are_not_read(tmp_path):
    directory = tmp_path / "docs"
    directory.mkdir()
    (tmp_path / "private.md").write_text("private")
    (directory / "AGENTS.md").write_text("text")
    (directory / "CLAUDE.md").symlink_to("AGENTS.md")
    (directory / "loop").symlink_to(".")
    (directory / "out.md").symlink_to(tmp_path / "private.md")
    os.mkfifo(directory / "pipe.md")
    regular_file, external_symlink, pipe = walk_paths([directory])
    assert regular_file.path.name == "AGENTS.md"
    assert isinstance(external_symlink, UnreadFile)
    assert isinstance(pipe, UnreadFile)
