"""A guard that uses a store's policy and placeholders, and also masks the values known to the store."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from helix.events.bodies import PolicyBody
from helix.events.errors import InvalidInput
from helix.events.placeholders import KINDS_BY_CLASS
from helix.masking.masker import Masker
from helix.privacy.guard import Guard
from helix.privacy.json_traversal import to_json_value
from helix.privacy.policy import Boundary, Policy
from helix.privacy.spans import Span
from helix.storage.workspace import Workspace

NAME_MODEL_KINDS = KINDS_BY_CLASS["name"] + KINDS_BY_CLASS["entity"]
_MASKING_ACTIONS = ("redact", "block")


class StoreGuard(Guard):
    """A guard that retains and writes nothing. Each call of `mask` reloads the workspace's policy."""

    def __init__(self, workspace: Workspace, boundary: Boundary, provider: str | None = None) -> None:
        self._workspace, self._storage = workspace, workspace.storage
        super().__init__(boundary, workspace.policy, provider)

    def mask(self, value: object, *, stored: bool = False) -> Any:
        """Return a masked copy of `value`, text or JSON.

        `stored` declares that all of it comes from memories, so that the name model can usually be skipped.
        """
        self._apply_policy(self._workspace.policy)
        return self._mask_leaves(to_json_value(value), names=not stored or self._can_store_contain_names())

    def placeholder(self, kind: str, value: str) -> str:
        """Return the store's placeholder for `value`."""
        return self._masker.make_placeholder(kind, value.encode(errors="backslashreplace").decode())

    def _apply_policy(self, policy: Policy) -> None:
        super()._apply_policy(policy)
        self._masker = Masker(self._workspace, policy)

    def _detect_spans(self, texts: Sequence[str], *, names: bool) -> list[list[Span]]:
        return self._masker.detect_spans(texts, names=names)

    def _add_known_value_spans(self, texts: Sequence[str], spans_by_text: list[list[Span]]) -> list[list[Span]]:
        # Programs call a guard directly, so no caller repeats the lookup after a rebuild of the index.
        return self._storage.index.retry_after_rebuild(
            lambda: self._masker.add_known_value_spans(texts, spans_by_text, self.boundary, self._get_extra_originals())
        )

    def _get_extra_originals(self) -> Mapping[str, str]:
        """Return originals to mask in addition to the stored ones, by placeholder. Subclasses override this."""
        return {}

    def _can_store_contain_names(self) -> bool:
        """Return whether any past or current store policy left names unmasked that this boundary masks or blocks."""
        log = self._storage.log
        bodies = [log.decrypt_body(event) for event in log.get_events_by_kind("policy")]
        policies = [
            Policy(),
            *(_try_parse_policy(body.toml) if isinstance(body, PolicyBody) else None for body in bodies),
        ]
        masked_kinds = [kind for kind in NAME_MODEL_KINDS if self._get_action(kind) in _MASKING_ACTIONS]
        return any(
            policy is None
            or policy.action("store", kind) not in _MASKING_ACTIONS
            or not policy.allowed <= self.policy.allowed
            for policy in policies
            for kind in masked_kinds
        )


@lru_cache(maxsize=256)
def _try_parse_policy(toml: str) -> Policy | None:
    try:
        return Policy.parse(toml)
    except InvalidInput:
        return None
