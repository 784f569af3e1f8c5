"""The result of an import."""

from collections import Counter
from dataclasses import dataclass, field

from helix.importers.items import InvalidRecord, UnreadFile

MAX_LISTED_PROBLEM_COUNT = 1000


@dataclass(frozen=True)
class ImportProblem:
    """A file that was not imported or, if `line` is set, one record in that file."""

    file: str
    line: int | None
    cause: str


@dataclass
class ImportReport:
    """Counts and problems of an import. The report contains no content.

    - `skipped`: memories already stored, forgotten or erased. `removed`: the forgotten or erased among those read now.
    - `quarantined`: a subset of `added` and `changed`.
    - `masked`: values masked in added and changed memories. `kinds` has the same count by kind.
    - `forgotten`, `restored`: sections that were deleted from a document, or that reappeared.
    - `moved`: documents recognized at a new path.
    - `ignored`: valid records that were not imported, by reason.
    - `homes`: memories added or changed in each routed store.
    - `problems`: the first 1,000 `damaged` records and the first 1,000 `unread` files.
    """

    added: int = 0
    changed: int = 0
    skipped: int = 0
    removed: int = 0
    quarantined: int = 0
    masked: int = 0
    forgotten: int = 0
    restored: int = 0
    moved: int = 0
    files: int = 0
    unchanged_files: int = 0
    damaged: int = 0
    unread: int = 0
    kinds: Counter[str] = field(default_factory=Counter)
    ignored: Counter[str] = field(default_factory=Counter)
    homes: Counter[str] = field(default_factory=Counter)
    problems: list[ImportProblem] = field(default_factory=list)

    def add_invalid_record(self, file: str, record: InvalidRecord) -> None:
        """Count an invalid `record` of `file`, and list it unless the problem limit is reached."""
        self.damaged += 1
        if self.damaged <= MAX_LISTED_PROBLEM_COUNT:
            self.problems.append(ImportProblem(record.file or file, record.line, record.cause))

    def add_unread_file(self, unread_file: UnreadFile) -> None:
        """Count `unread_file`, and list it unless the problem limit is reached."""
        self.unread += 1
        if self.unread <= MAX_LISTED_PROBLEM_COUNT:
            self.problems.append(ImportProblem(unread_file.file, None, unread_file.cause))
