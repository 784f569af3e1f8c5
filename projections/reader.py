"""Decryption of resolved memories: the merge rules select the versions, and this module reads their bodies."""

from helix.events.bodies import Content, RedactBody
from helix.events.crdt.merge import UNDO_WINDOW_SECONDS, ActiveForget, MemoryState, StateResolver, Version
from helix.events.crdt.tombstones import find_covering_tombstone
from helix.events.event import RECOMPUTED, Event
from helix.events.placeholders import PLACEHOLDER_PATTERN, SHAREABLE_KINDS, get_placeholder_kind
from helix.events.store.clock import get_steady_arrival
from helix.events.store.log import EventLog, LogSnapshot

# The summary methods whose text a caller wrote. Helix generates the text for all others.
CALLER_AUTHORED_METHODS = ("caller", "edit")


class MemoryReader(StateResolver):
    """A state resolver that can decrypt bodies. It is valid for one transaction of the log."""

    def __init__(self, log: EventLog) -> None:
        self.log = log
        self.snapshot = LogSnapshot(log)
        super().__init__(self.snapshot)

    def decrypt_content(self, body_event: Event) -> Content:
        """Return the content of `body_event`, which is one of a version's `body_events`."""
        body = self.snapshot.decrypt_body(body_event)
        content = body.content if isinstance(body, RedactBody) else body
        assert isinstance(content, Content)
        return content

    def get_content(self, version: Version) -> Content:
        """Return the content of `version`, which must have a body."""
        return self.decrypt_content(version.body_events[-1])

    def find_masking(self, body_event: Event) -> RedactBody | None:
        """Return the `redact` body that belongs to `body_event`, or None if this device has none."""
        if body_event.header.kind != "redact":
            for event in self.snapshot.get_events(body_event.memory):
                header = event.header
                is_first_redact = header.kind == "redact" and not header.replaces
                if (
                    is_first_redact
                    and header.sources[0].version == body_event.id
                    and header.author == body_event.header.author
                ):
                    body_event = event
                    break
        body = self.snapshot.decrypt_body(body_event)
        return body if isinstance(body, RedactBody) else None

    def get_originals(self, body_event: Event) -> dict[str, str]:
        """Return the shared originals (names and contact data) of the placeholders in `body_event`."""
        masking = self.find_masking(body_event)
        return masking.originals if masking else {}

    def collect_placeholders(self, state: MemoryState) -> dict[str, str | None]:
        """Return every placeholder in any body of the memory, with its shared original or None."""
        originals: dict[str, str | None] = {}
        for version in state.versions:
            for event in version.body_events:
                for placeholder in self.decrypt_content(event).list_placeholders():
                    originals[placeholder] = originals.get(placeholder) or self.get_originals(event).get(placeholder)
        return originals

    def get_conflicting_versions(self, state: MemoryState) -> list[Version]:
        """Return the concurrent versions whose text differs from the visible one, except generated summaries."""
        if state.visible_version is None or not state.concurrent_versions:
            return []
        visible_text = _normalize_for_comparison(self.get_content(state.visible_version).text)
        return [
            version
            for version in state.concurrent_versions
            if not _is_generated_summary(version.event)
            and _normalize_for_comparison(self.get_content(version).text) != visible_text
        ]

    def get_expiry_time(self, forget: ActiveForget) -> float | None:
        """Return the steady-clock time at which this device erases the versions that `forget` hides.

        Return None if `forget` is not final, or if they are already erased.
        """
        targets = self.snapshot.get_targets(forget.event.memory)
        if not forget.is_final or all(version.event.id in targets for version in forget.hidden_versions):
            return None
        return get_steady_arrival(self.log, forget.event) + UNDO_WINDOW_SECONDS

    def has_unavailable_body(self, state: MemoryState) -> bool:
        """Return whether the memory has a body that is not erased, but has not arrived or cannot be decrypted yet."""
        return any(
            event.header.key
            and not self.snapshot.is_readable(event)
            and not find_covering_tombstone(event, self.snapshot.get_targets)
            for event in self.snapshot.get_events(state.memory)
        )

    def compute_pending_tasks(self, state: MemoryState, content: Content | None) -> list[tuple[str, float]]:
        """Return the memory's maintenance tasks as (name, due time in seconds). `content` is its latest version's."""
        tasks: list[tuple[str, float]] = []
        if state.status == "erased" and not state.forgets:
            return tasks
        if state.status == "waiting" or state.get_versions_by_status("waiting") or self.has_unavailable_body(state):
            tasks.append(("waiting", 0))
        if self.is_outdated(state):
            tasks.append(("recompute", 0))
        if content and content.ttl is not None and (version := get_current_version(state)):
            tasks.append(("ttl", version.event.header.time / 1e6 + content.ttl))
        if expiry_times := [time for time in map(self.get_expiry_time, state.forgets) if time is not None]:
            tasks.append(("expiry", min(expiry_times)))
        if (
            state.get_versions_by_status("quarantined")
            or self.get_conflicting_versions(state)
            or get_forgets_to_review(state)
        ):
            tasks.append(("review", 0))
        if any(map(self._has_differing_bodies, state.versions)):
            tasks.append(("remask", 0))
        return tasks

    def _has_differing_bodies(self, version: Version) -> bool:
        return len(version.body_events) > 1 and len(set(map(self.decrypt_content, version.body_events))) > 1


def get_current_version(state: MemoryState) -> Version | None:
    """Return the visible version, or else the latest quarantined one."""
    return state.visible_version or next(reversed(state.get_versions_by_status("quarantined")), None)


def get_latest_version(state: MemoryState) -> Version | None:
    """Return the result of `get_current_version`, or else the last version that has a body."""
    return get_current_version(state) or next(
        (version for version in reversed(state.versions) if version.body_events), None
    )


def get_forgets_to_review(state: MemoryState) -> list[ActiveForget]:
    """Return the forgets that need a person's review: an agent's, and any that a concurrent edit overrode."""
    return [
        forget
        for forget in state.forgets
        if state.visible_version
        or (not forget.is_final and any(version.body_events for version in forget.hidden_versions))
    ]


def _is_generated_summary(event: Event) -> bool:
    header = event.header
    return header.kind == "derive" and (
        bool(header.flags & RECOMPUTED) or event.public.method not in CALLER_AUTHORED_METHODS
    )


def _normalize_for_comparison(text: str) -> str:
    """Replace each secret's placeholder with its kind, because each device masks the same secret differently."""
    return PLACEHOLDER_PATTERN.sub(
        lambda match: match[0] if get_placeholder_kind(match[0]) in SHAREABLE_KINDS else match[1], text
    )
