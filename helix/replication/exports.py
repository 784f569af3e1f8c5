"""Exports: the complete encrypted log as .dna, or the visible memories, masked, as .jsonl or .md."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from helix.events.errors import HelixError, InvalidInput, StorageError
from helix.events.filesystem import open_atomic_writer
from helix.events.open_files import open_file
from helix.maintenance.runner import expire_before_read
from helix.masking.store_guard import StoreGuard
from helix.memories.queries import list_memories
from helix.projections.memories import ReadFilter
from helix.replication.archives import write_log_archive
from helix.storage.linked_folders import is_inside_folder
from helix.storage.storage import Storage
from helix.storage.workspace import Workspace
from helix.sync.archive import ArchiveReader

_MEMORY_BATCH_SIZE = 500
_FILE_SIGNATURES = {"jsonl": b'{"helix":', "md": b"# Helix memories\n"}
_MASKED_FIELDS = ("text", "scope", "type", "tags", "audience", "speaker", "thread", "source")


@dataclass(frozen=True)
class ExportResult:
    """An exported file. `count` is the number of events for the format "dna", and of memories for the others."""

    path: Path
    format: str
    count: int


def export_store(workspace: Workspace, path: Path) -> ExportResult:
    """Write an export to `path` atomically, in the format that its extension specifies."""
    storage = workspace.storage
    format_name = path.suffix.lower().removeprefix(".")
    if format_name not in _WRITERS_BY_FORMAT:
        raise InvalidInput("the export path must end in .dna (encrypted and complete), .jsonl or .md (masked text)")
    if format_name != "dna" and any(is_inside_folder(path, location) for location in storage.links.list_locations()):
        raise InvalidInput(
            f"a .{format_name} export is not encrypted and would be in a shared folder; choose a path outside it"
        )
    try:
        if not _can_overwrite(storage, path, format_name):
            raise InvalidInput(f"{path} exists and is not an earlier export of this store; choose a new name")
        with open_atomic_writer(path) as file:
            return ExportResult(path, format_name, _WRITERS_BY_FORMAT[format_name](workspace, file))
    except OSError as error:
        raise StorageError(f"{path} cannot be written ({error.strerror}); check the path and the disk") from None


def _can_overwrite(storage: Storage, path: Path, format_name: str) -> bool:
    """Return whether `path` is missing, empty, or an earlier export in `format_name` (for .dna, of this store).

    A mistyped path must not destroy the user's own notes or the only backup of another store.
    """
    if not path.is_file() or not path.stat().st_size:
        return True
    with open_file(path) as file:
        if format_name != "dna":
            return file.read(len(_FILE_SIGNATURES[format_name])) == _FILE_SIGNATURES[format_name]
        try:
            return ArchiveReader(file).store_id == storage.log.store_id
        except HelixError:
            return False


def _iter_export_records(workspace: Workspace) -> Iterator[dict[str, Any]]:
    """Yield a record for each visible memory, masked for the export boundary."""
    read_filter = ReadFilter(groups=None, excluded=expire_before_read(workspace))
    guard = StoreGuard(workspace, "export")
    memories = list_memories(workspace.storage, read_filter)
    while batch := list(islice(memories, _MEMORY_BATCH_SIZE)):
        masked = guard.mask([[getattr(memory, name) for name in _MASKED_FIELDS] for memory in batch], stored=True)
        for memory, fields in zip(batch, masked, strict=True):
            yield {
                "helix": 1,
                "id": memory.id,
                **dict(zip(_MASKED_FIELDS, fields, strict=True)),
                "origin": memory.origin,
                "at": memory.at,
                "ttl": None if memory.ttl is None else memory.ttl.total_seconds(),
                "pinned": memory.pinned,
                "sources": memory.sources,
            }


def _write_json_lines(workspace: Workspace, file: BinaryIO) -> int:
    memory_count = 0
    for record in _iter_export_records(workspace):
        file.write(msgspec.json.encode(record) + b"\n")
        memory_count += 1
    return memory_count


def _write_markdown(workspace: Workspace, file: BinaryIO) -> int:
    file.write(_FILE_SIGNATURES["md"])
    memory_count = 0
    for record in _iter_export_records(workspace):
        lines = ["", f"## {record['at']:%Y-%m-%d %H:%M} UTC, {record['id']}", ""]
        for name in ("scope", "type", "origin", "tags", "audience", "speaker", "thread", "source", "sources"):
            if value := record[name]:
                lines.append(f"- {name}: {' '.join((value if isinstance(value, str) else ', '.join(value)).split())}")
        lines += ["- pinned"] * record["pinned"]
        # A block quote keeps a memory's headings and code fences from extending into the next memory.
        lines += ["", *(f"> {line}".rstrip() for line in record["text"].splitlines()), ""]
        file.write("\n".join(lines).encode())
        memory_count += 1
    return memory_count


_WRITERS_BY_FORMAT: dict[str, Callable[[Workspace, BinaryIO], int]] = {
    "dna": lambda workspace, file: write_log_archive(workspace.storage.log, file),
    "jsonl": _write_json_lines,
    "md": _write_markdown,
}
