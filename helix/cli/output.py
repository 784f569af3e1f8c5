"""Output shared by the commands: terminal-safe text, JSON, memories and progress bars."""

import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from helix.domain.pluralization import format_count

if TYPE_CHECKING:
    from helix.api.store import Helix
    from helix.domain.types import Memory
    from helix.events.progress import ProgressCallback

# Characters that can move the cursor, start an escape sequence or change the text direction, and the surrogates that
# represent the bytes of a non-UTF-8 path.
_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MAX_TREE_DEPTH = 20


def sanitize_output(text: str) -> str:
    """Replace the characters in `text` that could control a terminal with U+FFFD. Newlines and tabs are kept."""
    return _CONTROL_CHARACTER_PATTERN.sub("\ufffd", text.replace("\r\n", "\n"))


def sanitize_line(text: str) -> str:
    """Sanitize `text` like `sanitize_output`, and replace its newlines with spaces."""
    return sanitize_output(text).replace("\n", " ")


def print_json(value: object) -> None:
    """Print `value` as JSON, with control characters escaped. It may contain dataclasses, datetimes and paths."""
    import json

    import msgspec

    def encode_unsupported_type(item: Any) -> Any:
        return dict(item) if isinstance(item, Mapping) else str(item)

    encoded = json.dumps(msgspec.to_builtins(value, enc_hook=encode_unsupported_type), indent=2, ensure_ascii=False)
    click.echo(_CONTROL_CHARACTER_PATTERN.sub(lambda match: f"\\u{ord(match[0]):04x}", encoded))


def format_memory_count(count: int) -> str:
    """Return `count` with its noun, as in "1 memory" or "2 memories"."""
    return format_count(count, "memory", "memories")


def format_short_id(full_id: str) -> str:
    """Return the highlighted 8-character prefix of `full_id`, which commands accept as an id."""
    return click.style(full_id[:8], fg="yellow")


def format_short_ids(full_ids: Iterable[str]) -> str:
    """Return the short form of each id, separated by spaces."""
    return " ".join(map(format_short_id, full_ids))


def build_tree_prefixes(depths: Sequence[int]) -> list[str]:
    """Return the box-drawing prefix of each line of a tree, given the lines' `depths` in pre-order."""
    prefixes: list[str] = []
    open_depths: set[int] = set()  # the depths at which a later line is a sibling
    for depth in reversed(depths):
        drawn_depth = min(depth, _MAX_TREE_DEPTH)
        indent = "".join("│  " if level in open_depths else "   " for level in range(1, drawn_depth))
        connector = "├─ " if depth in open_depths else "└─ "
        prefixes.append(indent + connector if depth else "")
        open_depths = {level for level in open_depths if level < drawn_depth} | {depth}
    return prefixes[::-1]


def format_stored_text(store: Helix, text: str) -> str:
    """Sanitize stored `text` for printing. Unmask names and contact data only if stdout is a terminal."""
    return sanitize_output(store.with_names(text) if sys.stdout.isatty() else text)


def format_single_line(store: Helix, text: str, used_columns: int = 0) -> str:
    """Truncate stored `text` to fit one line, of which `used_columns` are already occupied."""
    width = max(40, shutil.get_terminal_size().columns - used_columns - 1) if sys.stdout.isatty() else 400
    line = " ".join(format_stored_text(store, text[: width * 20]).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def format_memory_row(store: Helix, memory: Memory) -> str:
    """Return one line with the id, the date and the start of the text of `memory`."""
    date = click.style(f"{memory.at:%Y-%m-%d}", dim=True)
    return f"{format_short_id(memory.id)}  {date}  {format_single_line(store, memory.text, used_columns=22)}"


def format_memory_heading(store: Helix, memory: Memory) -> str:
    """Return one line with the id, date and fields of `memory`."""
    labels = [memory.type, memory.origin, memory.scope, *(f"#{tag}" for tag in memory.tags)]
    labels += [memory.speaker] if memory.speaker and memory.speaker != memory.origin else []
    labels += ["pinned"] * memory.pinned + [memory.status] * (memory.status != "active")
    fields = " ".join(format_stored_text(store, " · ".join([f"{memory.at:%Y-%m-%d}", *labels])).split())
    return f"{format_short_id(memory.id)}  {click.style(fields, dim=True)}"


def print_memory(store: Helix, memory: Memory, text: str | None = None) -> None:
    """Print the heading of `memory`, then `text` indented. `text` defaults to the memory's full text."""
    click.echo(format_memory_heading(store, memory))
    for line in format_stored_text(store, memory.text if text is None else text).strip("\n").split("\n"):
        click.echo(f"  {line}".rstrip())


@contextmanager
def show_progress(description: str, unit: str) -> Iterator[ProgressCallback]:
    """Yield a callback that draws a progress bar on stderr, if that is a terminal, after half a second."""
    progress_bar: Any = None

    def update_progress(completed: int, total: int) -> None:
        nonlocal progress_bar
        if progress_bar is None and completed < total:
            from tqdm import tqdm

            progress_bar = tqdm(desc=description, unit=f" {unit}", delay=0.5, leave=False, disable=None)
        if progress_bar is not None:
            progress_bar.total = total
            progress_bar.update(completed - progress_bar.n)

    try:
        yield update_progress
    finally:
        if progress_bar is not None:
            progress_bar.close()
