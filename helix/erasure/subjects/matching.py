"""Selection of the memories about a person. A partial name is disambiguated by its memory, thread and scope."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from helix.erasure.subjects.identifiers import SubjectIdentifier
from helix.erasure.subjects.mentions import MentionFinder, SubjectMentions
from helix.events.bodies import Content
from helix.events.event import Event
from helix.memories.scan import ScannedVersion
from helix.projections.reader import CALLER_AUTHORED_METHODS
from helix.storage.storage import Storage

_ContextKey = tuple[object, ...]


class SubjectMatches(NamedTuple):
    """The matching versions by memory id. `uncertain` matches may refer to another person."""

    certain: dict[bytes, list[Event]]
    uncertain: dict[bytes, list[Event]]


class SubjectMatcher:
    """Accumulates the mentions of one person across scanned versions."""

    def __init__(self, storage: Storage, identifiers: Iterable[SubjectIdentifier]) -> None:
        self._mention_finder = MentionFinder(storage.log.hashing_key, identifiers)
        self._mention_records: list[tuple[Event, list[_ContextKey], SubjectMentions]] = []
        self._subject_contexts: set[_ContextKey] = set()
        self._other_names_by_context: dict[_ContextKey, set[frozenset[str]]] = {}

    def scan_versions(self, versions: Iterable[ScannedVersion]) -> SubjectMatcher:
        """Record the mentions in `versions` and return this matcher. Results accumulate across calls."""
        for version, content, originals in versions:
            # Generated summaries only restate their sources, and are erased or retained with them.
            if version.header.kind != "derive" or version.public.method in CALLER_AUTHORED_METHODS:
                self._record_mentions(version, content, originals)
        return self

    def _record_mentions(self, version: Event, content: Content, originals: Mapping[str, str]) -> None:
        if not self._mention_finder.is_in_scope(content):
            return
        if not (mentions := self._mention_finder.find_mentions(content, originals)):
            return
        context_keys = _get_context_keys(version.memory, content)
        # Unrelated conversations share the `global` scope, so only the memory and its thread disambiguate a name there.
        is_isolated = content.scope == "global" and content.speaker is not None and content.thread is not None
        self._mention_records.append((version, context_keys[:2] if is_isolated else context_keys, mentions))
        for context_key in context_keys:
            if mentions.has_exact_match:
                self._subject_contexts.add(context_key)
            if mentions.overlapping_names:
                self._other_names_by_context.setdefault(context_key, set()).update(mentions.overlapping_names)

    def get_matches(self) -> SubjectMatches:
        """Return the matches among the versions scanned so far, in log order."""
        longer_names = {
            name
            for names in self._other_names_by_context.values()
            for name in names
            if name & self._mention_finder.incomplete_names
        }
        # The identifier "Maria" matches Maria Lopez and Maria J. Lopez, unless a Maria Garcia is also mentioned.
        is_unambiguous = not longer_names or all(min(longer_names, key=len) <= name for name in longer_names)
        matches = SubjectMatches({}, {})
        for version, context_keys, mentions in self._mention_records:
            # True: the subject. False: another person. None: ambiguous.
            verdicts = [self._is_subject_reference(token, context_keys) for token in mentions.standalone_tokens]
            verdicts += [True] * mentions.has_exact_match + [None] * mentions.has_weak_match
            verdicts += [is_unambiguous or None] * bool(mentions.overlapping_names & longer_names)
            if any(verdict is not False for verdict in verdicts):
                versions_by_memory = matches.certain if True in verdicts else matches.uncertain
                versions_by_memory.setdefault(version.memory, []).append(version)
        for memory in matches.certain.keys() & matches.uncertain.keys():
            matches.certain[memory] += matches.uncertain.pop(memory)
        return matches

    def _is_subject_reference(self, token: str, context_keys: list[_ContextKey]) -> bool | None:
        """Return whether the name part `token` refers to the subject, in the narrowest context with such a full name.

        Return None if that context names both the subject and another person, or if there is no such context.
        """
        for context_key in context_keys:
            has_subject = context_key in self._subject_contexts
            has_other_person = any(token in name for name in self._other_names_by_context.get(context_key, ()))
            if has_subject or has_other_person:
                return None if has_subject and has_other_person else has_subject
        return None


def _get_context_keys(memory: bytes, content: Content) -> list[_ContextKey]:
    """Return the contexts of a memory, narrowest first: itself, its thread, its scope, and then all projects.

    The last applies only to `global` and project scopes, which belong to one user. Any other may be another end user's.
    """
    scope = content.scope
    context_keys: list[_ContextKey] = [(memory,), *([(scope, content.thread)] if content.thread else []), (scope,)]
    return context_keys + [()] * (scope == "global" or scope.startswith("project:"))
