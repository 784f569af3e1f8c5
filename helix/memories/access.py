"""What a caller may read and change: the whole store, or the scope and groups of a view."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from helix.domain.timestamps import to_microseconds
from helix.domain.types import Note, TimestampLike
from helix.domain.validation import validate_field, validate_labels
from helix.events.errors import InvalidInput
from helix.masking.originals import list_stored_variants
from helix.projections.memories import UNRESTRICTED_FILTER, ReadFilter
from helix.storage.storage import Storage


@dataclass(frozen=True, repr=False)
class AccessScope:
    """The `scope` and `groups` that a view is confined to. `scope` is None for the store itself."""

    storage: Storage
    scope: str | None = None
    groups: tuple[str, ...] = ()

    def build_read_filter(
        self,
        *,
        scope: str | None = None,
        groups: Iterable[str] = (),
        tags: Iterable[str] = (),
        since: TimestampLike | None = None,
        until: TimestampLike | None = None,
        type: str | None = None,
        thread: str | None = None,
        excluded: tuple[bytes, ...] = (),
    ) -> ReadFilter:
        """Return the filter for one read. A `project:` scope includes `global`, and no argument can widen a view."""
        scope, groups = self._resolve_scope(scope), validate_labels("groups", groups)
        if self.scope is not None:
            groups = tuple(group for group in groups or self.groups if group in self.groups)
        scopes = None
        if scope is not None:
            scopes = self._list_stored_variants(scope) + (("global",) if scope.startswith("project:") else ())
        return ReadFilter(
            scopes=scopes,
            groups=self._list_stored_variants(*groups),
            tags=tuple(self._list_stored_variants(tag) for tag in validate_labels("tags", tags)),
            since=None if since is None else to_microseconds(since),
            until=None if until is None else to_microseconds(until, end_of_day=True),
            type=type and validate_field("type", type),
            threads=None if thread is None else self._list_stored_variants(validate_field("thread", thread)),
            excluded=excluded,
        )

    def build_write_filter(self) -> ReadFilter:
        """Return the filter of what may be edited, removed or summarized.

        That is every memory for the store, and for a view the readable memories of exactly its scope.
        """
        if self.scope is None:
            return UNRESTRICTED_FILTER
        return ReadFilter(
            scopes=self._list_stored_variants(self.scope), groups=self._list_stored_variants(*self.groups)
        )

    def confine_note(self, note: Note) -> Note:
        """Return `note` in a view's scope, which replaces the default `global`. Raise `InvalidInput` for any other."""
        if self.scope is None or not isinstance(note, Note):
            return note
        return replace(note, scope=self._resolve_scope(None if note.scope == "global" else note.scope) or self.scope)

    def _resolve_scope(self, scope: str | None) -> str | None:
        """Return the scope that a call with `scope` uses. Raise `InvalidInput` if it is outside the view."""
        if scope is None:
            return self.scope
        scope = validate_field("scope", scope)
        if self.scope is not None and scope != self.scope and scope not in self._list_stored_variants(self.scope):
            raise InvalidInput("this view is confined to another scope; omit `scope`, or use the store itself")
        return self.scope or scope

    def _list_stored_variants(self, *values: str) -> tuple[str, ...]:
        """Return every form, masked or not, in which `values` may be stored."""
        return tuple(variant for value in values for variant in list_stored_variants(self.storage, value))
