"""Reader for Markdown and text: one memory per section, identified by the file's portable path and the headings."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from helix.config.repositories import find_repository
from helix.domain.types import DOCUMENT_THREAD_PREFIX, Note
from helix.events.errors import InvalidInput, TooLarge
from helix.events.open_files import read_text_file
from helix.importers.filters import strip_injected_memories
from helix.importers.items import ParsedNote

MAX_DOCUMENT_BYTES = 32 << 20
_SECTION_SPLIT_CHARACTERS = 200_000  # past this length, the next blank line starts another memory
_INSTRUCTION_FILE_PATTERN = re.compile(
    r"(?:claude|agents?|gemini)(?:\.local|\.override)?\.md|.*instructions\.md|.*\.mdc|\.(?:cursor|windsurf|cline)rules"
)
_DOCUMENT_SUFFIXES = (".md", ".markdown", ".mdx", ".txt", ".text", ".rst")
# The heading above each memory in the Markdown output of `helix export` and `helix about`.
_EXPORT_HEADING_PATTERN = re.compile(r"^(?:###? )?\d{4}-\d\d-\d\d \d\d:\d\d UTC, ([0-9a-f]{32})$", re.MULTILINE)
_HEADING_PATTERN = re.compile(r" {0,3}(#{1,6})[ \t]+(\S.*)")
_UNDERLINE_PATTERN = re.compile(r" {0,3}(?:(={2,})|-{2,})\s*")
_FENCE_PATTERN = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})")


def is_document(path: Path) -> bool:
    """Return whether the name of `path` indicates prose. By content, prose resembles code, logs and settings."""
    return path.suffix.lower() in _DOCUMENT_SUFFIXES or bool(_INSTRUCTION_FILE_PATTERN.fullmatch(path.name.lower()))


def read_document(path: Path, source: str, scope: str) -> Iterator[ParsedNote]:
    """Yield a note for each non-empty section of the file at `path`.

    A section that Helix exported carries its memory ID, so importing it neither duplicates nor restores that memory.
    """
    file_stat = path.stat()
    if file_stat.st_size > MAX_DOCUMENT_BYTES:
        raise TooLarge(
            f"the document is {file_stat.st_size:,} bytes and the limit is {MAX_DOCUMENT_BYTES >> 20} MB; split it"
        )
    try:
        content = read_text_file(path)
    except UnicodeDecodeError:
        raise InvalidInput("the text is not UTF-8; save it as UTF-8") from None
    thread = DOCUMENT_THREAD_PREFIX + find_document_tree(path).to_portable_path(path)
    memory_type = "convention" if _INSTRUCTION_FILE_PATTERN.fullmatch(path.name.lower()) else "fact"
    occurrence_counts: Counter[str] = Counter()
    is_about_page = content.startswith("# About `") and _EXPORT_HEADING_PATTERN.search(content)
    for line, headings, body in iter_sections(content):
        export_heading = _EXPORT_HEADING_PATTERN.match(headings[-1]) if headings else None
        if is_about_page and not export_heading:
            continue
        section_key = "\n".join(" ".join(heading.casefold().split()) for heading in headings)
        occurrence_counts[section_key] += 1
        if body := strip_injected_memories(body):
            note = Note(
                f"{' > '.join(headings)}\n\n{body}".strip(),
                scope=scope,
                type=memory_type,
                thread=thread,
                source=source,
                at=file_stat.st_mtime,
                identity=f"{thread}\n{section_key}\n{occurrence_counts[section_key]}",
            )
            yield ParsedNote(line, note, bytes.fromhex(export_heading[1]) if export_heading else None)


class DocumentTree(NamedTuple):
    """A checkout, home directory or file system root. Portable paths start with `prefix` and match across machines."""

    root: Path
    prefix: str

    def to_portable_path(self, path: Path) -> str:
        """Return the portable path of the local `path`, which must be under `root`."""
        return self.prefix + path.relative_to(self.root).as_posix()

    def to_local_path(self, portable_path: str) -> Path | None:
        """Return the local path for `portable_path`, or None if it belongs to another tree."""
        return self.root / portable_path.removeprefix(self.prefix) if portable_path.startswith(self.prefix) else None

    def is_same_document(self, source: str, path: Path) -> bool:
        """Return whether `source` is `path`, or could be the same file in another checkout or on another machine."""
        if not path.is_relative_to(self.root):
            return Path(source) == path
        if (source_path := Path(source)).is_relative_to(self.root):  # a worktree can be inside its checkout
            return source_path == path or find_document_tree(source_path).to_portable_path(
                source_path
            ) == self.to_portable_path(path)
        return source.replace("\\", "/").casefold().endswith(f"/{path.relative_to(self.root).as_posix()}".casefold())


def find_document_tree(path: Path) -> DocumentTree:
    """Return the tree of `path`: its repository, else the user's home directory, else the file system root."""
    if repository := find_repository(path.parent):
        return DocumentTree(repository.root, f"{repository.scope.removeprefix('project:')}/")
    home, filesystem_root = Path.home().resolve(), Path(path.anchor)
    return (
        DocumentTree(home, "~/")
        if path.is_relative_to(home)
        else DocumentTree(filesystem_root, f"{filesystem_root.as_posix().rstrip('/')}/")
    )


def iter_sections(content: str) -> Iterator[tuple[int, tuple[str, ...], str]]:
    """Yield (first line number, headings from outermost to innermost, body) for each section of `content`."""
    lines = content.rstrip().split("\n")
    headings = list(_iter_headings(lines))
    heading_stack: list[tuple[int, str]] = []
    heading_pairs = zip([(0, 0, 0, ""), *headings], [*headings, (len(lines), 0, 0, "")], strict=True)
    for (start, body_start, level, title), (end, _, next_level, _) in heading_pairs:
        if level:
            heading_stack = [*(ancestor for ancestor in heading_stack if ancestor[0] < level), (level, title)]
        titles = tuple(title for _, title in heading_stack)
        body = lines[body_start:end]
        if level and next_level <= level and not "".join(body).strip():  # no body and no subsection
            body = [title] if len(title.split()) > 2 else []
        for offset, part in _split_long_section(body):
            yield (body_start + offset if offset else start) + 1, titles, part


def _iter_headings(lines: list[str]) -> Iterator[tuple[int, int, int, str]]:
    """Yield (line index, body line index, level, title) for each heading outside code fences and front matter.

    Import identities depend on these rules, which differ from CommonMark's, so they must not change.
    """
    head_lines = [line.rstrip() for line in lines[:200]]
    content_start = head_lines.index("---", 1) + 1 if head_lines[0] == "---" and "---" in head_lines[1:] else 0
    open_fence, paragraph_line_count = "", 0
    for index in range(content_start, len(lines)):
        line, preceding_line_count, paragraph_line_count = lines[index], paragraph_line_count, 0
        fence_match = _FENCE_PATTERN.match(line)
        if open_fence:
            open_fence = (
                ""
                if fence_match and fence_match[1].startswith(open_fence) and line.strip() == fence_match[1]
                else open_fence
            )
        elif fence_match:
            open_fence = fence_match[1]
        elif len(line) < 300 and (heading := _HEADING_PATTERN.match(line)):
            yield index, index + 1, len(heading[1]), re.sub(r"\s+#+$", "", heading[2].strip())
        elif underline := _UNDERLINE_PATTERN.fullmatch(line):
            if preceding_line_count == 1 and len(lines[index - 1]) < 300 and lines[index - 1][0] not in "-*+>| ":
                yield index - 1, index + 1, 1 if underline[1] else 2, lines[index - 1].strip()
        elif line.strip():
            paragraph_line_count = preceding_line_count + 1


def _split_long_section(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Yield (line offset, text) for each part of a section, split at blank lines past the size threshold."""
    start = size = 0
    for index, line in enumerate(lines):
        size += len(line) + 1
        if size > _SECTION_SPLIT_CHARACTERS and not line.strip():
            yield start, "\n".join(lines[start:index])
            start, size = index, 0
    yield start, "\n".join(lines[start:])
