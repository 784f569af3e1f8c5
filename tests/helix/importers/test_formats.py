import zipfile
from compression import zstd

import pytest
from agent_files import read_items, user_home, write_export  # noqa: F401

from helix.importers import compressed


def test_nested_zip_error_suggests_unpacking(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("User Online Activity/Conversations.zip", b"PK")
    assert "unpack the outer" in read_items(tmp_path / "a.zip")[0].cause


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.md", b"\x89PNG\0\0", "binary"),
        ("a.md", "# Café".encode("utf-16"), "UTF-16"),
        ("a.md", "# Café".encode("cp1252"), "not UTF-8"),
        ("a.json", b'{"name": "package"}', "not a format"),
        ("a.json", b"[1, 2]", "not a format"),
        ("a.json", b"// mine\n[]", "not valid JSON"),
        ("a.json", b" ", "empty"),
        ("a.json", b'[{"a":' * 50_000, "nested"),
        ("a.py", b"print(1)", "not a format"),
        (".env", b"A=1", "not a format"),
        ("a.zip", b"PK\x03\x04 cut short", "damaged"),
        ("a.zst", b"\x28\xb5\x2f\xfd" + b"\xff" * 20, "damaged"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unsupported_file_is_reported_with_cause(tmp_path, name, content, cause):
    [unread] = read_items(write_export(tmp_path, content, name))
    assert unread.file.endswith(name)
    assert cause in unread.cause


def test_decompression_bombs_are_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(compressed, "UNCHECKED_EXPANSION_BYTES", 1 << 20)
    content = b'[{"id": 1}' + b" " * (4 << 20) + b"]"
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("conversations.json", content)
    for path in (tmp_path / "a.zip", write_export(tmp_path, zstd.compress(content))):
        assert "expands" in read_items(path)[0].cause
