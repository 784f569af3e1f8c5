"""Benchmark of import speed, repeated imports, and peak memory on a large export.

    python -m benchmarks.importing DATA

DATA contains real transcripts of Claude Code or Codex; those over 100 KB are used. They are copied until they reach
`--size`. Each copy has its own ids and a unique word on every line of text, so that no copy hits another's cache
entries. The time of a command includes startup.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path
from typing import Any

from benchmarks.corpus import create_benchmark_directory, generate_texts, measure_seconds, print_table
from helix import Helix, Note
from helix.importers.formats import open_input
from helix.importers.items import ParsedNote, UnreadFile
from helix.importers.walk import CandidateFile, walk_paths

_UUID_PATTERN = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def _make_unique(value: Any, copy_number: int, key: str = "") -> Any:
    """Return the JSON `value` of the field `key`, with UUIDs and lines of text that are unique to `copy_number`."""
    if isinstance(value, dict):
        return {name: _make_unique(child, copy_number, name) for name, child in value.items()}
    if isinstance(value, list):
        return [_make_unique(child, copy_number, key) for child in value]
    if isinstance(value, str) and _UUID_PATTERN.fullmatch(value):
        return str(uuid.uuid5(uuid.UUID(value), str(copy_number)))
    if isinstance(value, str) and key in ("text", "content", "message") and not value.startswith("<"):
        return re.sub(r"(?m)(?<=\w) (?=\w+\W*$)", f" v{copy_number} ", value)
    return value


def _copy_transcript(path: Path, copy_number: int) -> str:
    """Return the text of the transcript at `path`, made unique to `copy_number`."""
    lines = path.read_text(encoding="utf-8").split("\n")
    return "".join(f"{json.dumps(_make_unique(json.loads(line), copy_number))}\n" for line in lines if line)


def _parse_notes(path: Path) -> Iterator[Note]:
    """Yield the notes that the importers extract from the file or directory at `path`."""
    for candidate in walk_paths([path]):
        assert isinstance(candidate, CandidateFile)
        with open_input(candidate) as file:
            if not isinstance(file, UnreadFile):
                yield from (item.note for item in file.iter_items() if isinstance(item, ParsedNote))


def _is_large_transcript(path: Path) -> bool:
    """Return whether `path` is over 100 KB and has conversation turns. A skipped file would inflate the throughput."""
    return path.stat().st_size > 100_000 and any(note.thread for note in _parse_notes(path))


def _run_import(home: Path, path: Path) -> tuple[float, float, dict[str, Any]]:
    """Run `helix import`. Return its duration in seconds, its peak memory in MB (NaN on Windows), and its report."""
    start_time = time.perf_counter()
    command = [sys.executable, "-m", "helix", "import", str(path), "--home", str(home), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        report = json.loads(process.stdout.read())
        peak_megabytes = float("nan")
        if sys.platform != "win32":
            peak_megabytes = os.wait4(process.pid, 0)[2].ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return time.perf_counter() - start_time, peak_megabytes, report


def measure_transcripts(root: Path, transcript_paths: list[Path], megabytes: float) -> Iterator[list[str]]:
    """Yield the row for importing `megabytes` of raw transcripts into a new store."""
    directory, total_size = root / "transcripts", 0
    directory.mkdir()
    for index, path in enumerate(cycle(transcript_paths)):
        total_size += (directory / f"{index}.jsonl").write_text(_copy_transcript(path, index), encoding="utf-8")
        if total_size >= megabytes * 1e6:
            break
    seconds, _, report = _run_import(root / "transcripts-home", directory)
    assert all(map(_is_large_transcript, directory.iterdir()))
    retained_share = sum(len(note.text) for note in _parse_notes(directory)) / total_size
    title = f"{total_size / 1e6:.0f} MB of transcripts, {retained_share:.1%} kept as {report['added']:,} memories"
    yield [title, f"{total_size / 1e6 / seconds:.2f} MB/s"]


def measure_unchanged_files(root: Path, file_count: int) -> Iterator[list[str]]:
    """Yield the row for a second import of `file_count` small files: half transcripts, half documents."""
    directory, home = root / "files", root / "files-home"
    directory.mkdir()
    for index, text in enumerate(islice(generate_texts(), file_count)):
        record = {
            "type": "user",
            "uuid": str(uuid.uuid4()),
            "cwd": f"/work/{index % 20}",
            "message": {"content": text},
        }
        name, content = (f"{index}.md", f"# Note\n{text}") if index % 2 else (f"{index}.jsonl", json.dumps(record))
        (directory / name).write_text(f"{content}\n", encoding="utf-8")
    _run_import(home, directory)
    seconds, _, report = _run_import(home, directory)
    assert (report["unchanged_files"], report["added"]) == (file_count, 0)
    yield [f"{file_count:,} unchanged files, again", f"{seconds:.2f} s"]


def measure_appended_turn(root: Path, transcript_path: Path) -> Iterator[list[str]]:
    """Yield the rows for importing one turn appended to a short and to a long transcript, with the models loaded."""
    with Helix.open(root / "appended-home") as store:
        for copy_count in (1, 100):
            path = root / f"appended-{copy_count}.jsonl"
            path.write_text(_copy_transcript(transcript_path, copy_count) * copy_count, encoding="utf-8")
            store.import_files(path)
            with path.open("a", encoding="utf-8") as file:
                file.write(_copy_transcript(transcript_path, -copy_count).partition("\n")[0] + "\n")
            seconds = measure_seconds(partial(store.import_files, path))
            yield [f"One new prompt in a transcript of {path.stat().st_size / 1e6:.1f} MB", f"{seconds * 1e3:.0f} ms"]


def measure_export(root: Path, megabytes: float) -> Iterator[list[str]]:
    """Yield the row for importing a single-line ChatGPT export of `megabytes`.

    Each conversation has a short prompt, 200 KB of tool output and a short answer.
    """
    path, texts = root / "conversations.json", generate_texts(2)
    tool_outputs = list(islice(generate_texts(3), 1500))
    with path.open("w", encoding="utf-8") as file:
        for conversation_index in count():
            turns = [
                ("user", [next(texts)]),
                *(("tool", tool_outputs[offset::10]) for offset in range(10)),
                ("assistant", [next(texts)]),
            ]
            mapping = {
                str(index): {
                    "parent": str(index - 1),
                    "message": {"author": {"role": role}, "content": {"parts": parts}},
                }
                for index, (role, parts) in enumerate(turns)
            }
            conversation = {"id": str(conversation_index), "mapping": mapping}
            file.write(("," if conversation_index else "[") + json.dumps(conversation))
            if file.tell() >= megabytes * 1e6:
                break
        file.write("]")
    seconds, peak_megabytes, report = _run_import(root / "export-home", path)
    title = f"An export of {path.stat().st_size / 1e6:,.0f} MB, kept as {report['added']:,} memories"
    yield [title, f"{peak_megabytes:.0f} MB of memory, {seconds:.0f} s"]


def main() -> None:
    """Run the four measurements and print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--size", type=float, default=30, help="total size of the transcripts, in MB")
    parser.add_argument("--files", type=int, default=1000, help="number of unchanged files")
    parser.add_argument("--export", type=float, default=1000, help="size of the export, in MB")
    options = parser.parse_args()
    transcript_paths = sorted(filter(_is_large_transcript, options.data.rglob("*.jsonl")))
    if not transcript_paths:
        parser.error(f"{options.data} contains no transcript over 100 KB")
    with create_benchmark_directory() as root:
        rows = [
            *measure_transcripts(root, transcript_paths, options.size),
            *measure_unchanged_files(root, options.files),
            *measure_appended_turn(root, transcript_paths[0]),
            *measure_export(root, options.export),
        ]
    print_table(["Import", "Measured"], rows)


if __name__ == "__main__":
    main()
