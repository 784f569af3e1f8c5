"""The input and result types of a store."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import date, datetime, timedelta
from os import PathLike
from typing import Literal

Origin = Literal["user", "agent"]
TimestampLike = datetime | date | str | float
DurationLike = timedelta | str | float
SHORT_ID_LENGTH = 8  # hex digits of an id as it is displayed
DOCUMENT_THREAD_PREFIX = "file:"  # an imported document's thread is this prefix followed by its location


@dataclass(frozen=True)
class Note:
    """The input for a new memory.

    `thread` groups the ordered parts of a conversation or a document. `at` is when it happened: a datetime, an ISO 8601
    string or Unix seconds. `ttl` is a timedelta, seconds, or a string such as "30d". `identity` identifies an item of
    another system: a note whose identity is already stored edits that memory, or is skipped if the memory was removed.
    """

    text: str = field(repr=False)
    _: KW_ONLY
    scope: str = field(default="global", repr=False)
    type: str = "fact"
    origin: Origin = "agent"
    tags: Sequence[str] = field(default=(), repr=False)
    audience: Sequence[str] = field(default=(), repr=False)
    speaker: str | None = field(default=None, repr=False)
    thread: str | None = field(default=None, repr=False)
    source: str | PathLike[str] | None = field(default=None, repr=False)
    at: TimestampLike | None = None
    ttl: DurationLike | None = None
    identity: str | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class Memory:
    """One version of a memory, masked.

    `status` is "active" or "quarantined"; `history` also returns "replaced", "forgotten", "rejected" and "cut off".
    `redactions` counts the masked values by kind; `flagged` lists the kinds that the policy only flags. For a summary,
    `sources` has the IDs of its source memories, and `cites` has one of those IDs for each line.
    """

    id: str
    text: str
    status: str
    scope: str
    type: str
    origin: Origin
    tags: tuple[str, ...]
    audience: tuple[str, ...]
    speaker: str | None
    thread: str | None
    source: str | None
    at: datetime
    ttl: timedelta | None
    redactions: Mapping[str, int]
    version: str
    written: datetime
    pinned: bool = False
    flagged: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    cites: tuple[str, ...] = ()
    before: tuple[Memory, ...] = ()
    after: tuple[Memory, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Hit(Memory):
    """A recalled memory with its `score`, its best `passage`, and `why`: each signal's contribution to the score."""

    score: float
    passage: str
    why: Mapping[str, float]
