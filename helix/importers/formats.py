"""Format detection from file content, and the registry of readers."""

import codecs
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO, Literal

from helix.config.agent_paths import get_claude_directory
from helix.config.repositories import find_project_scope
from helix.events.errors import InvalidInput
from helix.events.open_files import open_file
from helix.importers.compressed import ZIP_MAGIC, ZSTANDARD_MAGIC, iter_zip_members, open_zstandard_stream
from helix.importers.items import (
    UNKNOWN_RECORD,
    ImportItem,
    InvalidRecord,
    JsonRecord,
    ParsedNote,
    TranscriptCheckpoint,
    UnreadFile,
    capture_record_errors,
)
from helix.importers.json_records import iter_json_document, iter_json_lines
from helix.importers.sources import chat_exports, memory_exports
from helix.importers.sources.claude_code import ClaudeCodeTranscript
from helix.importers.sources.codex import CodexTranscript
from helix.importers.sources.documents import is_document, read_document
from helix.importers.sources.transcript import MAX_HEAD_LINE_COUNT, Transcript
from helix.importers.walk import CandidateFile

InputFormat = Transcript | Literal["archive", "zip", "json", "json lines", "document"]
_RecordReader = Callable[[JsonRecord, int, str], Iterator[ImportItem]]  # (record, line, source)

# The reader registry. In both tables the first match wins; `helix.importers.sources` explains how to add an entry.
_TRANSCRIPT_CLASSES = (ClaudeCodeTranscript, CodexTranscript)
_RECORD_READERS: tuple[tuple[set[str], _RecordReader], ...] = (
    ({"helix", "id"}, memory_exports.read_exported_memory),
    ({"mapping"}, chat_exports.read_chatgpt_conversation),
    ({"chat_messages"}, chat_exports.read_claude_conversation),
    ({"uuid", "docs"}, chat_exports.read_claude_project),
    ({"id", "memory"}, memory_exports.read_mem0_record),
    ({"name", "entityType"}, memory_exports.read_graph_entity),
    ({"from", "to", "relationType"}, memory_exports.read_graph_relation),
)
_JSON_DOCUMENT_START_PATTERN = re.compile(
    rb"\[\s*(?:\{\s*\"|\]\s*$)|\{\s*\n\s*\"|\{[^\n]{0,200}\[\s*\n|\{\s*\"(?:results|memories)\"\s*:\s*\["
)
_UNKNOWN_FORMAT_MESSAGE = "not a format that Helix imports"


class InputFile:
    """An open file and its detected format. The constructor reads only the start of the file."""

    def __init__(self, candidate: CandidateFile, file: IO[bytes]) -> None:
        path, is_explicit, _, self._is_in_checkout = candidate
        file_stat = os.fstat(file.fileno())  # before reading, so that the next import reads concurrent appends
        self.path, self.source, self._file = path, str(path), file
        self.size, self.size_and_mtime = file_stat.st_size, (file_stat.st_size, file_stat.st_mtime_ns)
        self.inode = file_stat.st_ino % (1 << 63)  # Windows file IDs can have 128 bits
        magic = file.read(4)
        file.seek(0)
        self._stream = open_zstandard_stream(file, self.size) if magic == ZSTANDARD_MAGIC else file
        self.format: InputFormat
        if path.suffix.lower() == ".dna":
            if not is_explicit:
                raise InvalidInput("a .dna file is imported only when its path is passed explicitly")
            self.format = "archive"
        elif magic == ZIP_MAGIC:
            self.format = "zip"
        else:
            # An explicitly passed file without a suffix also counts as prose.
            is_prose = is_document(path) or (is_explicit and not path.suffix and not path.name.startswith("."))
            self.format = _detect_format(self._stream, self.source, is_prose=is_prose and self._stream is file)
        self._transcript = self.format if isinstance(self.format, Transcript) else _find_sibling_transcript(path)
        if self._is_in_checkout:
            self._transcript = None

    @property
    def agent_name(self) -> str | None:
        """The name of the coding agent that wrote the file, or None."""
        return self._transcript.name if self._transcript else None

    @property
    def directory(self) -> str | None:
        """The directory that selects the route and policy: a transcript's working directory, else the file's parent."""
        if not self._transcript:
            return str(self.path.parent)
        directory = self._transcript.directory
        # A path recorded on another operating system is not absolute on this one.
        return directory if directory and Path(directory).is_absolute() else None

    def get_scope(self) -> str:
        """Return the project scope of a transcript or a document."""
        return self._transcript.get_scope() if self._transcript else find_project_scope(self.path.parent) or "global"

    @property
    def is_resumable(self) -> bool:
        """Whether reading can start at a checkpoint, which requires an uncompressed transcript."""
        return isinstance(self.format, Transcript) and self._stream is self._file

    def get_read_offset(self) -> int:
        """Return the approximate number of bytes read from the file."""
        return self._file.tell()

    def read_bytes_before(self, offset: int) -> bytes:
        """Return up to 1,024 bytes before `offset`, which distinguish a rewritten file from an appended one."""
        original_offset, start = self._file.tell(), max(offset - 1024, 0)
        self._file.seek(start)
        data = self._file.read(offset - start)
        self._file.seek(original_offset)
        return data

    def iter_items(self, start: TranscriptCheckpoint | None = None) -> Iterator[ImportItem]:
        """Yield the file's items from checkpoint `start`. An error that stops reading becomes a final `UnreadFile`."""
        items = self._read_items(start)
        return self._restrict_to_project(items) if self._is_in_checkout else items

    def _restrict_to_project(self, items: Iterator[ImportItem]) -> Iterator[ImportItem]:
        """Give each note the repository's scope and the origin `agent`, and drop its pin.

        Anyone can commit a transcript or an export, so its own scope and origin are not trusted.
        """
        scope = self.get_scope()
        for item in items:
            yield (
                ParsedNote(item.line, replace(item.note, scope=scope, origin="agent"), item.exported_id)
                if isinstance(item, ParsedNote)
                else item
            )

    def _read_items(self, start: TranscriptCheckpoint | None) -> Iterator[ImportItem]:
        try:
            with _translate_read_errors():
                if self.format == "document":
                    yield from read_document(self.path, self.source, self.get_scope())
                elif self.format == "zip":
                    yield from self._read_zip_items()
                else:
                    yield from _read_stream_items(
                        self._stream, self.format, self.source, start or TranscriptCheckpoint()
                    )
        except InvalidInput as error:
            yield UnreadFile(self.source, str(error))

    def _read_zip_items(self) -> Iterator[ImportItem]:
        """Yield the items of each JSON member of the zip, and an `UnreadFile` for each other member."""
        for name, content in iter_zip_members(self._file, self.size):
            source = f"{self.source}/{name}"
            try:
                if name.lower().endswith(".zip"):
                    raise InvalidInput("a zip inside a zip is not read; unpack the outer one and import the directory")
                if content is None:
                    raise InvalidInput("only JSON is read from a zip")
                with _translate_read_errors():
                    input_format = _detect_format(content, source, is_prose=False)
                    if isinstance(
                        input_format, Transcript
                    ):  # routes apply per file, and members may need different ones
                        raise InvalidInput("a transcript is not read from a zip; unpack it")
                    for item in _read_stream_items(content, input_format, source, TranscriptCheckpoint()):
                        yield InvalidRecord(item.line, item.cause, source) if isinstance(item, InvalidRecord) else item
            except InvalidInput as error:
                yield UnreadFile(source, str(error))


@contextmanager
def open_input(candidate: CandidateFile) -> Iterator[InputFile | UnreadFile]:
    """Open `candidate` as an `InputFile`, or yield an `UnreadFile` with the cause if it cannot be imported."""
    path = candidate.path
    try:
        with _translate_read_errors():
            file = open_file(path)
    except InvalidInput as error:
        yield UnreadFile(str(path), str(error))
        return
    with file:
        input_file: InputFile | UnreadFile
        try:
            with _translate_read_errors():
                input_file = InputFile(candidate, file)
        except InvalidInput as error:
            input_file = UnreadFile(str(path), str(error))
        yield input_file


@contextmanager
def _translate_read_errors() -> Iterator[None]:
    """Convert I/O and zip errors to `InvalidInput`."""
    try:
        yield
    except OSError as error:
        raise InvalidInput(f"cannot be read ({error.strerror})") from None
    except zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError:
        raise InvalidInput("the zip is damaged or truncated; download it again") from None


def _detect_format(stream: IO[bytes], source: str, *, is_prose: bool) -> InputFormat:
    """Return the format of `stream`, or raise `InvalidInput`. `is_prose` means that the name suggests a document."""
    head = stream.read(8192)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InvalidInput("the text is UTF-16; save it as UTF-8")
    if b"\0" in head:
        raise InvalidInput("a binary file")
    head = head.removeprefix(codecs.BOM_UTF8).lstrip()
    if _JSON_DOCUMENT_START_PATTERN.match(head):
        return "json"
    if is_prose and not head.startswith(b"{"):
        return "document"
    if not head and not stream.read(1):
        raise InvalidInput("the file is empty")
    if not head or re.search(rb"^\s*\{", head, re.MULTILINE):
        stream.seek(0)
        for line in islice(iter_json_lines(stream), MAX_HEAD_LINE_COUNT):
            if isinstance(line.record, InvalidRecord):
                continue
            for transcript_class in _TRANSCRIPT_CLASSES:
                if transcript_class.matches_record(line.record):
                    transcript = transcript_class(source)
                    stream.seek(0)
                    transcript.read_head(iter_json_lines(stream))
                    return transcript
            if _find_record_reader(line.record):
                return "json lines"
    if is_prose:
        return "document"
    if head.startswith(b"{"):
        return "json"
    is_malformed_json = source.lower().endswith((".json", ".jsonl")) and not head.startswith(b"[")
    raise InvalidInput("line 1: not valid JSON" if is_malformed_json else _UNKNOWN_FORMAT_MESSAGE)


def _find_sibling_transcript(path: Path) -> Transcript | None:
    """If `path` is in Claude Code's `projects/<project>/memory/`, return a transcript that identifies the project."""
    is_memory_path = (path.parts[-4:-3], path.parts[-2:-1]) == (("projects",), ("memory",))
    if not is_memory_path or path.parents[3] != get_claude_directory().resolve():
        return None
    transcript = ClaudeCodeTranscript(str(path))
    for sibling in sorted(path.parents[1].glob("*.jsonl")):
        if not transcript.directory and sibling.is_file():
            with open_file(sibling) as file:
                transcript.read_head(iter_json_lines(file))
    return transcript


def _find_record_reader(record: JsonRecord) -> _RecordReader | None:
    """Return the first registered reader whose required keys are all in `record`, or None."""
    return next((reader for required_keys, reader in _RECORD_READERS if required_keys <= record.keys()), None)


def _read_stream_items(
    stream: IO[bytes], input_format: InputFormat, source: str, start: TranscriptCheckpoint
) -> Iterator[ImportItem]:
    """Yield the items of a transcript or a JSON export. Raise `InvalidInput` if no reader recognizes a record."""
    stream.seek(start.offset)
    if isinstance(input_format, Transcript):
        yield from input_format.read_items(stream, start)
        return
    records = (
        iter_json_document(stream)
        if input_format == "json"
        else ((json_line.number, json_line.record) for json_line in iter_json_lines(stream))
    )
    # Defer per-record problems until one record is recognized: the whole file may be in an unsupported format.
    deferred_items: list[ImportItem] = []
    is_recognized = False
    for line, record in records:
        if isinstance(record, dict) and (reader := _find_record_reader(record)):
            is_recognized = True
            yield from deferred_items
            deferred_items.clear()
            yield from capture_record_errors(line, reader(record, line, source))
        elif is_recognized:
            yield record if isinstance(record, InvalidRecord) else UNKNOWN_RECORD
        else:
            deferred_items.append(record if isinstance(record, InvalidRecord) else UNKNOWN_RECORD)
            if len(deferred_items) > MAX_HEAD_LINE_COUNT:
                break
    if deferred_items:
        first_item = deferred_items[0]
        raise InvalidInput(
            f"line {first_item.line}: {first_item.cause}"
            if isinstance(first_item, InvalidRecord)
            else _UNKNOWN_FORMAT_MESSAGE
        )
