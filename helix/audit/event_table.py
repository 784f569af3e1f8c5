"""A columnar table of the events in a copy that have a valid signature and an authorized author.

The table is built in one pass, and events are indexed in id order. Headers are stored as bytes and parsed on demand.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from hashlib import sha256
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from helix.audit.batches import BODY_HASH_MISMATCH, BODY_IN_TEMPORARY_FILE, HAS_BODY, CheckedBatch, EventGroupKey
from helix.audit.findings import AuditFinding, FindingCollector
from helix.audit.sources import AuditSource, SourceChunk
from helix.audit.statements import is_signed_by
from helix.audit.workers import check_chunks
from helix.events.crdt.membership import Membership
from helix.events.event import MEMBERSHIP_KINDS, SIGNING_CONTEXT, Event, format_device_id, parse_event
from helix.events.progress import ProgressCallback

IndexArray = NDArray[np.intp]
BooleanMask = NDArray[np.bool_]

_ROW_DTYPE = np.dtype(
    {
        "names": ["id", "prev", "memory", "seq", "time", "header_size", "group", "flags"],
        "formats": ["S32", "S32", "S16", "<i8", "<i8", "<u4", "<u4", "u1"],
    }
)
_LINK_DTYPE = np.dtype([("row", "<u4"), ("id", "S32")])
# Headers contain no content, so beyond this size they may spill to an anonymous temporary file.
_MAX_HEADER_BUFFER_BYTES = 64 << 20
_EMPTY_SIGNATURE = bytes(64)


class EventTable:
    """The events of `source`. A row is one occurrence of an event in one file; an index identifies a distinct event.

    `findings` has the faults and notices that concern a single file or event.
    """

    def __init__(self, source: AuditSource, progress: ProgressCallback | None = None) -> None:
        self.source = source
        self.findings = FindingCollector()
        self._header_file = SpooledTemporaryFile(_MAX_HEADER_BUFFER_BYTES)  # noqa: SIM115  (closed by `close`)
        self._chunk_start_rows: list[int] = []
        self._chunk_file_names: list[str] = []
        self._group_indices: dict[EventGroupKey, int] = {}
        self._newer_format_events: list[tuple[str, bytes, bytes]] = []
        self._temporary_files_by_event: dict[bytes, list[str]] = {}
        try:
            with (
                closing(source.read_chunks(self.findings)) as chunks,
                closing(check_chunks(chunks, source.size_bytes)) as checked_chunks,
            ):
                rows, links = self._read_batches(checked_chunks, progress)
            self._build_index(rows, links)
        except BaseException:
            self.close()
            raise

    def _read_batches(
        self, checked_chunks: Iterable[tuple[SourceChunk, CheckedBatch]], progress: ProgressCallback | None
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Concatenate the rows and links of all batches, converting their batch-local indices to global ones."""
        rows, links, bytes_read = bytearray(), bytearray(), 0
        for chunk, batch in checked_chunks:
            start_row = len(rows) // _ROW_DTYPE.itemsize
            self._chunk_start_rows.append(start_row)
            self._chunk_file_names.append(chunk.file_name)
            self._record_rejected_events(chunk.file_name, batch)
            groups = np.array(
                [self._group_indices.setdefault(group, len(self._group_indices)) for group in batch.groups], "<u4"
            )
            new_rows, new_links = (
                np.frombuffer(batch.rows, _ROW_DTYPE).copy(),
                np.frombuffer(batch.links, _LINK_DTYPE).copy(),
            )
            new_rows["group"] = groups[new_rows["group"]]
            new_links["row"] += start_row
            rows += new_rows.tobytes()
            links += new_links.tobytes()
            self._header_file.write(batch.headers)
            bytes_read += len(chunk.data)
            if progress:
                progress(min(bytes_read, self.source.size_bytes), self.source.size_bytes)
        return np.frombuffer(rows, _ROW_DTYPE), np.frombuffer(links, _LINK_DTYPE)

    def _record_rejected_events(self, file_name: str, batch: CheckedBatch) -> None:
        for fault in batch.faults:
            self.findings.add_finding(fault)
        for event_id in batch.temporary_body_ids:
            self._temporary_files_by_event.setdefault(event_id, []).append(file_name)
        self._newer_format_events += (
            (file_name, raw_header, signature) for raw_header, signature in batch.newer_format_events
        )

    def _build_index(self, rows: NDArray[Any], links: NDArray[Any]) -> None:
        """Drop unauthorised rows, merge the rows of each event, and resolve `prev` and links to event indices."""
        self._rows, self.file_count = rows, len(set(self._chunk_file_names))
        self._header_offsets = np.cumsum(rows["header_size"], dtype=np.int64) - rows["header_size"]
        self._group_samples = [self._parse_row(row) for row in np.unique(rows["group"], return_index=True)[1].tolist()]
        self.members = Membership(self.source.store_id)
        membership_groups = self._select_groups(lambda sample: sample.header.kind in MEMBERSHIP_KINDS)
        for row in np.flatnonzero(membership_groups[rows["group"]]).tolist():
            self.members.add_event(self._parse_row(row))
        is_authorized = self._select_groups(self.members.is_authorized)[rows["group"]]
        self._record_unauthorised_events(np.flatnonzero(~is_authorized))
        self._record_newer_format_events()
        mismatched_rows = np.flatnonzero(rows["flags"] & BODY_HASH_MISMATCH).tolist()
        reason = "its body does not match the hash in its header"
        self.findings.add_findings(
            "tampering",
            len(mismatched_rows),
            (self._build_row_finding("tampering", reason, row) for row in mismatched_rows),
        )

        order = _sort_indices(rows["id"])
        self._sorted_rows = order[is_authorized[order]]  # the rows of each event are adjacent
        ids = rows["id"][self._sorted_rows]
        event_starts = np.flatnonzero(np.concatenate([np.ones(min(1, len(ids)), bool), ids[1:] != ids[:-1]]))
        self._ids = ids if len(event_starts) == len(ids) else ids[event_starts]
        self._event_row_bounds = np.append(event_starts, len(ids))
        self._first_rows = self._sorted_rows[event_starts]
        # A body counts as present if any file contains it.
        self._flags = np.bitwise_or.reduceat(rows["flags"][self._sorted_rows], event_starts)
        temporary_indices = self.find_indices(self._temporary_files_by_event)
        self._flags[temporary_indices[temporary_indices >= 0]] |= BODY_IN_TEMPORARY_FILE
        self.sequence_numbers: NDArray[np.int64] = rows["seq"][self._first_rows]
        self.timestamps: NDArray[np.int64] = rows["time"][self._first_rows]
        self._event_groups = rows["group"][self._first_rows]
        self.authors = sorted(
            {sample.header.author for sample in self._group_samples if self.members.is_authorized(sample)}
        )
        indices_by_author = {author: index for index, author in enumerate(self.authors)}
        self.author_indices = np.array(
            [indices_by_author.get(sample.header.author, -1) for sample in self._group_samples], np.int32
        )[self._event_groups]
        self.parent_indices = np.where(self.sequence_numbers > 0, self._search_ids(rows["prev"])[self._first_rows], -1)

        indices_by_row = np.full(len(rows), -1)
        indices_by_row[self._first_rows] = np.arange(len(self))
        links = links[indices_by_row[links["row"]] >= 0]
        self._link_ids = links["id"]
        self.link_source_indices: IndexArray = indices_by_row[links["row"]]
        self.link_target_indices = self._search_ids(links["id"])

    def _select_groups(self, predicate: Callable[[Event], bool]) -> BooleanMask:
        """Evaluate `predicate` on one sample event of each (store, author, kind) group."""
        return np.array([predicate(sample) for sample in self._group_samples], bool)

    def _record_unauthorised_events(self, rows: IndexArray) -> None:
        def build_finding(row: int) -> AuditFinding:
            header = self._parse_row(row).header
            if header.store != self.source.store_id:
                reason = f"it belongs to another store, {header.store.hex()}"
            elif header.kind in MEMBERSHIP_KINDS:
                reason = f"only the recovery key may sign this {header.kind}"
            else:
                reason = "its author is not enrolled: the event is forged, or the enrolment is missing"
            return self._build_row_finding("unauthorised", reason, row)

        self.findings.add_findings("unauthorised", len(rows), map(build_finding, rows.tolist()))

    def _record_newer_format_events(self) -> None:
        # Anyone can change the format version, so "newer-format" requires a member's signature.
        member_keys = [
            *self.members.get_active_devices(),
            *([self.members.genesis.header.author] if self.members.genesis else []),
        ]
        for file_name, raw_header, signature in self._newer_format_events:
            event_id = sha256(raw_header).hexdigest()
            if any(
                is_signed_by(key, SIGNING_CONTEXT + raw_header, signature) for key in member_keys if key in raw_header
            ):
                self.findings.add_finding(
                    AuditFinding("newer-format", "it has a newer format", event_id, file=file_name)
                )
            else:
                self.findings.add_finding(AuditFinding("tampering", "no member signed it", event_id, file=file_name))

    def _search_ids(self, requested_ids: NDArray[Any]) -> IndexArray:
        """Return the index of each id in `requested_ids`, or -1 if it is absent."""
        indices = np.full(len(requested_ids), -1)
        if len(self):
            # Sorted lookups have better cache locality, and batches bound the size of the temporary arrays.
            for batch in np.array_split(_sort_indices_by_prefix(requested_ids), 1 + len(requested_ids) // 100_000):
                ids = requested_ids[batch]
                positions = np.searchsorted(self._ids, ids).clip(max=len(self) - 1)
                indices[batch] = np.where(self._ids[positions] == ids, positions, -1)
        return indices

    def _parse_row(self, row: int) -> Event:
        self._header_file.seek(self._header_offsets[row])
        return parse_event(self._header_file.read(self._rows["header_size"][row]), _EMPTY_SIGNATURE)

    def _get_file_name(self, row: int) -> str:
        return self._chunk_file_names[bisect_right(self._chunk_start_rows, row) - 1]

    def _build_row_finding(self, cause: str, detail: str, row: int) -> AuditFinding:
        event = self._parse_row(row)
        return AuditFinding(
            cause, detail, event.id.hex(), format_device_id(event.header.author), self._get_file_name(row)
        )

    def __len__(self) -> int:
        return len(self._ids)

    def find_indices(self, ids: Iterable[bytes]) -> IndexArray:
        """Return the index of each event in `ids`, or -1 if it is absent."""
        return self._search_ids(np.array(list(ids), "S32"))

    def get_event(self, index: int) -> Event:
        """Return the event at `index` with its header only. Its signature and body were checked and discarded."""
        return self._parse_row(self._first_rows[index])

    def iter_events(self, mask: BooleanMask) -> Iterator[tuple[int, Event]]:
        """Yield (index, event) for the events in `mask`, in file order."""
        indices = np.flatnonzero(mask)
        return ((index, self.get_event(index)) for index in indices[np.argsort(self._first_rows[indices])].tolist())

    def get_event_ids(self, indices: IndexArray) -> list[bytes]:
        """Return the ids of the events at `indices`."""
        return _to_bytes_list(self._ids[indices])

    def get_previous_ids(self, indices: IndexArray) -> list[bytes]:
        """Return the `prev` of the events at `indices`. It is all zeros for the first event of a chain."""
        return _to_bytes_list(self._rows["prev"][self._first_rows[indices]])

    def get_memory_ids(self, indices: IndexArray) -> list[bytes]:
        """Return the memory ids of the events at `indices`. They are meaningful only with the `HAS_MEMORY` flag."""
        return _to_bytes_list(self._rows["memory"][self._first_rows[indices]])

    def get_linked_ids(self, link_indices: IndexArray) -> list[bytes]:
        """Return the event ids that the links at `link_indices` reference."""
        return _to_bytes_list(self._link_ids[link_indices])

    def select_by_flags(self, flags: int) -> BooleanMask:
        """Select the events that have any of `flags`."""
        return np.asarray(self._flags & flags, bool)

    def select_by_memory_prefix(self, memory_ids: Iterable[bytes]) -> BooleanMask:
        """Select the events whose memory is in `memory_ids`, comparing 8 bytes only: false positives are possible."""
        prefixes = _to_integer_prefixes(np.array(list(memory_ids), "S16"))
        return np.isin(_to_integer_prefixes(self._rows["memory"])[self._first_rows], prefixes)

    def select_by_predicate(self, predicate: Callable[[Event], bool]) -> BooleanMask:
        """Select the events that satisfy `predicate`, which must depend only on store, author and kind."""
        return np.asarray(self._select_groups(predicate)[self._event_groups])

    def select_by_author(self, author: bytes) -> BooleanMask:
        """Select the events that `author` signed."""
        return self.select_by_predicate(lambda sample: sample.header.author == author)

    def select_by_kind(self, *kinds: str) -> BooleanMask:
        """Select the events whose kind is in `kinds`."""
        return self.select_by_predicate(lambda sample: sample.header.kind in kinds)

    def build_finding(self, cause: str, detail: str, index: int) -> AuditFinding:
        """Build a finding about the event at `index`, naming the first file that contains it."""
        return self._build_row_finding(cause, detail, self._first_rows[index])

    def list_files_with_body(self, index: int) -> list[str]:
        """Return the names of the files that contain the body of the event at `index`, including temporary files."""
        rows = self._sorted_rows[self._event_row_bounds[index] : self._event_row_bounds[index + 1]]
        file_names = {
            self._get_file_name(row) for row in rows if self._rows["flags"][row] & (HAS_BODY | BODY_HASH_MISMATCH)
        }
        return sorted(file_names.union(self._temporary_files_by_event.get(self.get_event(index).id, ())))

    def close(self) -> None:
        """Release the header buffer."""
        self._header_file.close()


def _to_bytes_list(column: NDArray[Any]) -> list[bytes]:
    # NumPy strips trailing zero bytes from "S" values, but not from "V" values.
    values: list[bytes] = column.view(f"V{column.itemsize}").tolist()
    return values


def _to_integer_prefixes(column: NDArray[Any]) -> NDArray[np.uint64]:
    return column.astype("S8").view(">u8").astype(np.uint64)


def _sort_indices_by_prefix(column: NDArray[Any]) -> IndexArray:
    return np.argsort(_to_integer_prefixes(column))


def _sort_indices(column: NDArray[Any]) -> IndexArray:
    # Integers sort several times as fast as strings, and a stable sort of nearly sorted data takes one pass.
    order = _sort_indices_by_prefix(column)
    indices: IndexArray = order[np.argsort(column[order], kind="stable")]
    return indices
