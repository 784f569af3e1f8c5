from agent_files import create_repository, read_notes, user_home  # noqa: F401
from stores import open_store

from helix.importers.sources.documents import iter_sections

GUIDE = """---
title: Guide
---
Preamble.

# Guide

## Build ##
```sh
# not a heading
make
```

Testing
-------
Run pytest.

## Never commit to main
## Build
Again.
"""


def test_sections_split_at_headings_outside_code_fences():
    assert [(line, titles, body.strip()) for line, titles, body in iter_sections(GUIDE) if body.strip()] == [
        (1, (), "---\ntitle: Guide\n---\nPreamble."),
        (8, ("Guide", "Build"), "```sh\n# not a heading\nmake\n```"),
        (14, ("Guide", "Testing"), "Run pytest."),
        (18, ("Guide", "Never commit to main"), "Never commit to main"),
        (19, ("Guide", "Build"), "Again."),
    ]


def test_clone_with_crlf_and_bom_yields_same_notes(tmp_path):
    unix_path, windows_path = (
        create_repository(tmp_path / "a") / "AGENTS.md",
        create_repository(tmp_path / "b") / "AGENTS.md",
    )
    unix_path.write_bytes(GUIDE.encode())
    windows_path.write_bytes(GUIDE.replace("\n", "\r\n").encode("utf-8-sig"))
    notes = read_notes(unix_path)
    assert [(note.identity, note.text) for note in notes] == [
        (note.identity, note.text) for note in read_notes(windows_path)
    ]
    assert len({note.identity for note in notes}) == 5
    assert {(note.scope, note.type, note.origin) for note in notes} == {
        ("project:example.com/acme/shop", "convention", "agent")
    }


def test_long_section_is_split_between_paragraphs(tmp_path):
    text = "\n\n".join(f"Paragraph {number} " + "word " * 200 + "end." for number in range(500))
    (tmp_path / "notes").write_text(text)
    notes = read_notes(tmp_path / "notes")
    assert len(notes) == 3
    assert "\n\n".join(note.text for note in notes) == text


def test_exported_markdown_neither_duplicates_nor_restores_memories(store, tmp_path):
    store.remember("Maria Lopez moved billing to Postgres")
    retained = store.remember("The cache is Redis")
    (export_directory := tmp_path / "notes").mkdir()
    store.export(export_directory / "all.md")
    (export_directory / "maria.md").write_text(
        store.about("Maria Lopez").with_text(store.with_names).markdown(), "utf-8"
    )
    store.erase_subject("Maria Lopez")
    assert store.import_files(export_directory).added == 0
    assert [memory.id for memory in store.memories()] == [retained.id]
    with open_store(tmp_path / "other") as other:
        assert other.import_files(export_directory / "all.md").added == 2
