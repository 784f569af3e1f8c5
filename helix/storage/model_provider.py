"""Selecting the embedder and the detectors of a home."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol

from helix.events.store.log import EventLog
from helix.privacy.policy import Policy
from helix.privacy.spans import Span

if TYPE_CHECKING:
    from helix.projections.vectors import Embedder

_EMBEDDER_KEY = "embedder"


class Detector(Protocol):
    """The part of a `Redactor` that a store uses."""

    def detect(self, texts: Sequence[str], *, names: bool = True) -> list[list[Span]]: ...


@dataclass(frozen=True)
class ModelOverrides:
    """Replacements for the default models. `embedder` can be a sentence-transformers name.

    With `keywords_only`, a search loads no embedder.
    """

    embedder: Embedder | str | None = None
    detector: Callable[[Policy], Detector] | None = None
    keywords_only: bool = False


def check_embedder(embedder: Embedder) -> None:
    """Load `embedder` and raise `ModelUnavailable` if it cannot run, before any work depends on it."""
    embedder.embed(["ready"])


class ModelProvider:
    """The models of one open home. Each is loaded on first use."""

    def __init__(self, log: EventLog, overrides: ModelOverrides) -> None:
        self._log, self.overrides = log, overrides

    def get_embedder(self) -> Embedder:
        """Return the overriding embedder, or else the one that this home was set to, or else the default."""
        embedder = self.overrides.embedder or self.get_embedder_name()
        if embedder is None or isinstance(embedder, str):
            from helix.models.embedder import load_embedder

            return load_embedder(embedder)
        return embedder

    def get_embedder_name(self) -> str | None:
        """Return the name of the embedder that this home was set to, or None for the default."""
        name: str | None = self._log.get_local_value(_EMBEDDER_KEY)
        return name

    def save_embedder_name(self, name: str | None) -> None:
        """Record `name` as this home's embedder, for every process that opens it."""
        self._log.set_local_value(_EMBEDDER_KEY, name)

    def switch_embedder(self, name: str | None) -> None:
        """Make the model `name` this home's embedder, in place of any override, if it can run."""
        from helix.models.embedder import load_embedder

        check_embedder(load_embedder(name))
        self.save_embedder_name(name)
        self.overrides = replace(self.overrides, embedder=None)

    def create_detector(self, policy: Policy) -> Detector:
        """Return the detectors, configured by `policy`."""
        if self.overrides.detector:
            return self.overrides.detector(policy)
        from helix.privacy.redactor import Redactor

        return Redactor(policy)
