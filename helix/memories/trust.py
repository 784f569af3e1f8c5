"""The rules that set a version's trust flags."""

from collections.abc import Iterable

from helix.events.bodies import Content
from helix.events.event import QUARANTINED, USER


def apply_quarantine(flags: int, content: Content, *, trust_user: bool = True) -> int:
    """Return `flags` with QUARANTINED set if the injection screen flagged `content`, unless a trusted user wrote it."""
    is_trusted = trust_user and flags & USER
    return flags | QUARANTINED if content.suspicion and not is_trusted else flags


def apply_source_trust(flags: int, sources_by_user: Iterable[bool]) -> int:
    """Return `flags` for a summary, which has the lowest trust of its sources: USER stays only if they all have it."""
    return flags if all(sources_by_user) else flags & ~USER


def get_initial_status(flags: int) -> str:
    """Return the status of a version that was just written with `flags`."""
    return "quarantined" if flags & QUARANTINED else "active"
