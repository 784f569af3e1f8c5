import pytest
from agent_files import create_repository, user_home, write_lines  # noqa: F401
from devices import exchange_until_converged, join_new_device

BUILD_SECTION, TEST_SECTION = "# Build\nRun make.", "# Test\nRun pytest twice."


@pytest.fixture
def import_revision(store, tmp_path):
    """Import an initial AGENTS.md, and return a function that rewrites it with `sections` and imports it again."""

    def import_revision(*sections, checkout="shop"):
        if not (tmp_path / checkout).exists():
            create_repository(tmp_path / checkout)
        return store.import_files(write_lines(tmp_path / checkout / "AGENTS.md", sections))

    import_revision(BUILD_SECTION, TEST_SECTION)
    return import_revision


def get_memories_by_heading(store):
    return {memory.text.partition("\n")[0]: memory for memory in store.memories()}


def test_reordered_section_is_skipped_and_changed_section_is_edited(store, import_revision):
    original_memories = get_memories_by_heading(store)
    report = import_revision(TEST_SECTION, "# Build\nRun ninja.")
    assert (report.added, report.changed, report.skipped) == (0, 1, 1)
    assert get_memories_by_heading(store)["Build"].id == original_memories["Build"].id
    assert import_revision(TEST_SECTION, BUILD_SECTION).changed == 1


def test_renamed_section_replaces_old_section(store, import_revision):
    import_revision(BUILD_SECTION, TEST_SECTION.replace("Test", "Check"))
    assert get_memories_by_heading(store).keys() == {"Build", "Check"}


def test_renaming_erased_section_does_not_restore_it(store, import_revision):
    store.erase(get_memories_by_heading(store)["Test"].id)
    for heading in ("Check", "Verify", "Verify"):
        assert import_revision(BUILD_SECTION, TEST_SECTION.replace("Test", heading), "").removed == 1
    assert get_memories_by_heading(store).keys() == {"Build"}


@pytest.mark.parametrize("days", [0, 8])
def test_deleted_section_is_restored_when_it_reappears(store, import_revision, clock, days):
    assert import_revision(BUILD_SECTION).forgotten == 1
    assert get_memories_by_heading(store).keys() == {"Build"}
    clock.advance(days)
    store.remember("a write, which lets the forget expire")
    report = import_revision(BUILD_SECTION, TEST_SECTION)
    assert (report.restored, report.added) == ((0, 1) if days else (1, 0))
    assert "Test" in get_memories_by_heading(store)
    assert import_revision(BUILD_SECTION).forgotten == 1


@pytest.mark.parametrize("removal", ["forget", "erase", "erase after section deletion"])
def test_user_removed_section_is_not_restored(store, import_revision, removal):
    memory = get_memories_by_heading(store)["Test"]
    if removal == "erase after section deletion":
        import_revision(BUILD_SECTION)
    getattr(store, removal.split()[0])(memory.id)
    import_revision(BUILD_SECTION, "")
    import_revision(BUILD_SECTION, TEST_SECTION)
    assert get_memories_by_heading(store).keys() == {"Build"}


def test_edited_or_pinned_memory_survives_section_deletion(store, import_revision):
    store.pin(get_memories_by_heading(store)["Build"].id)
    store.edit(get_memories_by_heading(store)["Test"].id, "Mine")
    assert import_revision("# Other\nText.").forgotten == 0


def test_older_checkout_neither_forgets_nor_reverts(store, import_revision):
    import_revision("# Build\nRun ninja.", TEST_SECTION)
    report = import_revision(BUILD_SECTION, checkout="old")
    assert (report.changed, report.forgotten) == (0, 0)
    assert "ninja" in get_memories_by_heading(store)["Build"].text


def test_unreadable_document_keeps_its_memories(store, import_revision, tmp_path):
    (tmp_path / "shop/AGENTS.md").write_bytes(b"# Caf\xe9")
    assert store.import_files(tmp_path / "shop/AGENTS.md").unread == 1
    assert len(get_memories_by_heading(store)) == 2


def move_file(tmp_path, old_path, new_path):
    (target := tmp_path / new_path).parent.mkdir(exist_ok=True)
    return (tmp_path / old_path).rename(target)


def test_moved_document_keeps_memories_and_accepts_later_edits(store, import_revision, tmp_path):
    original_memories = get_memories_by_heading(store)
    store.pin(original_memories["Build"].id)
    store.edit(original_memories["Test"].id, "Test\nMine")
    for old_path, new_path in (
        ("AGENTS.md", "docs/AGENTS.md"),
        ("docs/AGENTS.md", "AGENTS.md"),
        ("AGENTS.md", "rules.md"),
    ):
        report = store.import_files(path := move_file(tmp_path, f"shop/{old_path}", f"shop/{new_path}"))
        assert (report.moved, report.added, report.forgotten) == (1, 0, 0)
        assert {memory.id: memory.source for memory in store.memories()} == {
            memory.id: str(path) for memory in original_memories.values()
        }
    assert (get_memories_by_heading(store)["Build"].pinned, get_memories_by_heading(store)["Test"].text) == (
        True,
        "Test\nMine",
    )
    report = store.import_files(write_lines(path, ["# Build\nRun ninja.", TEST_SECTION, "# Lint\nRun ruff."]))
    assert (report.added, report.changed, report.moved) == (1, 1, 0)
    assert len(store.erase_source(path).erased) == 3


def test_move_with_changes_is_one_revision(store, import_revision, tmp_path):
    original_memories = get_memories_by_heading(store)
    path = move_file(tmp_path, "shop/AGENTS.md", "shop/rules.md")
    report = store.import_files(write_lines(path, [TEST_SECTION, "# Lint\nRun ruff."]))
    assert (report.added, report.forgotten) == (1, 1)
    assert get_memories_by_heading(store)["Test"].id == original_memories["Test"].id


@pytest.mark.parametrize("erased", [{"Test"}, {"Build", "Test"}])
def test_moving_document_does_not_restore_erased_sections(store, import_revision, tmp_path, erased):
    store.erase(*(get_memories_by_heading(store)[heading].id for heading in erased))
    for old_path, new_path in (
        ("shop/AGENTS.md", "shop/rules.md"),
        ("shop/rules.md", "shop/more.md"),
        ("shop/more.md", "out.md"),
    ):
        assert store.import_files(move_file(tmp_path, old_path, new_path)).removed == len(erased)
        assert get_memories_by_heading(store).keys() == {"Build", "Test"} - erased


def test_copied_document_is_independent_and_does_not_restore_erased_sections(store, import_revision, tmp_path):
    store.erase(get_memories_by_heading(store)["Test"].id)
    report = store.import_files(copy := write_lines(tmp_path / "shop/copy.md", [BUILD_SECTION, TEST_SECTION]))
    assert (report.moved, report.added, report.removed) == (0, 1, 1)
    store.import_files(write_lines(copy, ["# Build\nRun ninja."]))
    assert sorted(memory.text for memory in store.memories()) == ["Build\n\nRun make.", "Build\n\nRun ninja."]


def test_new_file_at_old_path_does_not_affect_moved_document(store, import_revision, tmp_path):
    store.import_files(move_file(tmp_path, "shop/AGENTS.md", "shop/docs/AGENTS.md"))
    assert import_revision("# Build\nAsk the release team.").added == 1
    assert import_revision("# Build\nAsk the platform team.").changed == 1
    assert len(texts := [memory.text for memory in store.memories()]) == 3
    assert "Build\n\nRun make." in texts


@pytest.mark.parametrize("has_imported_old_path", [False, True])
def test_second_device_recognizes_moved_document(store, import_revision, tmp_path, has_imported_old_path):
    store.erase(get_memories_by_heading(store)["Test"].id)
    with join_new_device(store, tmp_path / "b") as other:
        create_repository(tmp_path / "theirs")
        write_lines(tmp_path / "theirs/AGENTS.md", [BUILD_SECTION, TEST_SECTION])
        if has_imported_old_path:
            other.import_files(tmp_path / "theirs")
        store.import_files(move_file(tmp_path, "shop/AGENTS.md", "shop/rules.md"))
        exchange_until_converged(store, other)
        report = other.import_files(move_file(tmp_path, "theirs/AGENTS.md", "theirs/rules.md"))
        assert (report.added, report.removed, other.digest()) == (0, 1, store.digest())


def test_nested_worktree_is_not_detected_as_move(store, tmp_path):
    for checkout in ("shop", "shop/work"):
        create_repository(tmp_path / checkout)
    store.import_files(write_lines(tmp_path / "shop/work/AGENTS.md", [BUILD_SECTION]))
    report = store.import_files(write_lines(tmp_path / "shop/AGENTS.md", ["# Build\nRun ninja."]))
    assert (report.added, report.changed, report.moved) == (0, 1, 0)
