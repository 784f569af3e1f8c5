"""Read-only access to the target of an audit: a sync folder, a .dna file or a home's own log."""

import os
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from helix.audit.findings import AuditFinding, FindingCollector
from helix.events.errors import Damaged, FolderError, InvalidInput, UpgradeNeeded
from helix.events.filesystem import expand_user_path
from helix.events.open_files import open_file
from helix.events.store.deletion import get_tombstones_by_stage
from helix.events.store.log import EventLog
from helix.sync.archive import ArchiveReader
from helix.sync.factory import FolderLocation, open_folder
from helix.sync.folder import Entry, Folder, LocalFolder
from helix.sync.marker import MARKER_FILE_NAME, decode_marker, find_marker_names
from helix.sync.packs import Frame, Pack, PackDamage, decode_pack, parse_pack_id, read_pack_summary, split_into_packs
from helix.sync.timeout import TimeoutFolder

AuditTarget = FolderLocation | EventLog

_ESTIMATED_EVENT_BYTES = 600


class SourceChunk(msgspec.Struct):
    """A unit of work: a pack, the temporary file of an incomplete pack write, or a batch of log rows."""

    file_name: str
    data: bytes
    form: Literal["pack", "temporary", "rows"] = "pack"

    def to_pack(self) -> Pack:
        """Decode `data` into its frames and any damage."""
        if self.form == "rows":
            return Pack(None, msgspec.msgpack.decode(self.data, type=list[Frame]))
        return decode_pack(self.data)


def build_damage_finding(file_name: str, damage: PackDamage) -> AuditFinding:
    """Classify `damage`: "tampering" if a complete frame's header does not match its id, otherwise "damaged"."""
    event_id = damage.event_id.hex() if damage.event_id else None
    if damage.event_id and damage.opaque:
        return AuditFinding("tampering", "its header no longer matches its id", event_id, file=file_name)
    return AuditFinding("damaged", f"{damage.reason}, at byte {damage.offset:,}", event_id, file=file_name)


@dataclass(frozen=True)
class AuditSource:
    """One copy of a store's events. `read_chunks` yields them, and records a finding for unreadable or foreign files.

    `applied_tombstone_ids` are the tombstones that a home applied before it received their author's revocation.
    """

    name: str
    store_id: bytes
    size_bytes: int
    read_chunks: Callable[[FindingCollector], Generator[SourceChunk]]
    log: EventLog | None = None
    applied_tombstone_ids: set[bytes] = field(default_factory=set)


def open_audit_source(target: AuditTarget) -> AuditSource:
    """Open `target`: a path, a URL, a `Folder` or an `EventLog`."""
    if isinstance(target, EventLog):
        return _open_log_source(target)
    if not isinstance(target, str | os.PathLike) or not str(target).strip() or "://" in str(target):
        return _open_folder_source(open_folder(target))
    path = expand_user_path(target)
    try:
        if not path.is_dir():
            return _open_archive_source(path)
        if (path / "home.json").exists() and not (path / MARKER_FILE_NAME).exists():
            raise InvalidInput(f"{path} is a home directory, whose log is encrypted; pass it as --home")
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read ({error.strerror}); pass a sync folder or a .dna file") from None
    return _open_folder_source(open_folder(path))


def _open_log_source(log: EventLog) -> AuditSource:
    def read_chunks(_: FindingCollector) -> Generator[SourceChunk]:
        # Without a single snapshot, a body could be read together with the tombstone that erased it.
        with log.db.read_transaction():
            for frames in split_into_packs(Frame(*row) for row in log.iter_raw_events()):
                yield SourceChunk(log.db.path.name, msgspec.msgpack.encode(frames), "rows")

    stages = ("applied", "settled") if log.members.revoked else ()
    applied_ids = {tombstone.id for stage in stages for tombstone in get_tombstones_by_stage(log, stage)}
    size_bytes = _ESTIMATED_EVENT_BYTES * log.get_end_position().position
    return AuditSource("this device's own log", log.store_id, size_bytes, read_chunks, log, applied_ids)


def _open_archive_source(path: Path) -> AuditSource:
    def read_chunks(findings: FindingCollector) -> Generator[SourceChunk]:
        try:
            with open_file(path) as file:
                yield from (SourceChunk(path.name, data) for data in ArchiveReader(file).iter_packs())
        except (Damaged, OSError) as error:
            findings.add_finding(AuditFinding("damaged", str(error), file=path.name))
        except UpgradeNeeded as error:
            findings.add_finding(AuditFinding("newer-format", str(error), file=path.name))

    if path.exists() and not path.is_file():  # a pipe or a device cannot be read twice, and may never end
        raise InvalidInput(f"{path} is not a regular file; pass a sync folder or a .dna file")
    with open_file(path) as file:
        return AuditSource(path.name, ArchiveReader(file).store_id, path.stat().st_size, read_chunks)


def _open_folder_source(folder: Folder) -> AuditSource:
    try:
        entries = folder.list()
        if not (marker_names := find_marker_names(entries)):
            raise FolderError(f"{folder.location} has no {MARKER_FILE_NAME}; pass a folder that is linked to a store")
        store_id = decode_marker(folder.read(marker_names[0]))
    except OSError as error:
        raise FolderError(f"{folder.location} cannot be read ({error.strerror}); check that it is mounted") from None
    files = {name: entry for name, entry in sorted(entries.items()) if name not in marker_names}
    size_bytes = sum(entry.size for entry in files.values())
    name = Path(folder.location).absolute().name
    return AuditSource(
        name, store_id, size_bytes, lambda findings: _read_folder_chunks(folder, files, store_id, findings)
    )


def _read_folder_chunks(
    folder: Folder, files: dict[str, Entry], store_id: bytes, findings: FindingCollector
) -> Generator[SourceChunk]:
    """Yield the packs of `store_id` among `files`, and add unreadable and unchecked entries to `findings`."""
    for name in files:
        display_name = name.encode(errors="replace").decode()  # a file name may be invalid Unicode
        is_temporary = name.lower().endswith(".tmp")
        try:
            data = folder.read(name)
            summary = read_pack_summary(data)
        except OSError as error:
            cause = "damaged" if parse_pack_id(name) and not is_temporary else "not-checked"
            findings.add_finding(AuditFinding(cause, f"it cannot be read ({error.strerror})", file=display_name))
        except UpgradeNeeded:
            findings.add_finding(AuditFinding("newer-format", "the pack has a newer format", file=display_name))
        else:
            if summary and summary.store_id != store_id:
                findings.add_finding(
                    AuditFinding(
                        "not-checked", f"it is a pack of another store, {summary.store_id.hex()}", file=display_name
                    )
                )
            elif summary or parse_pack_id(name):
                yield SourceChunk(display_name, data, "temporary" if is_temporary else "pack")
            elif name.endswith(".icloud") and parse_pack_id(name[1:]):
                findings.add_finding(
                    AuditFinding("damaged", "it is an iCloud stub for a pack that is not downloaded", file=display_name)
                )
            elif not name.startswith(".") and name.lower() not in ("desktop.ini", "thumbs.db"):
                findings.add_finding(AuditFinding("not-checked", "it is not a pack", file=display_name))
    inner_folder = folder.inner if isinstance(folder, TimeoutFolder) else folder
    if isinstance(inner_folder, LocalFolder):
        for child in sorted(inner_folder.path.iterdir()):
            if child.is_dir() and child.name != ".stfolder":
                display_name = child.name.encode(errors="replace").decode()
                findings.add_finding(
                    AuditFinding(
                        "not-checked", "it is a subdirectory, which may contain earlier copies", file=display_name
                    )
                )
