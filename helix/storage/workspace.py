"""An open home as it is used from one working directory."""

from contextlib import suppress
from pathlib import Path
from typing import Self

from helix.events.store.log import RuntimeEnvironment
from helix.privacy.policy import Policy
from helix.storage.home import Home
from helix.storage.model_provider import ModelOverrides, ModelProvider
from helix.storage.policy_resolver import PolicyResolver
from helix.storage.storage import Storage


class Workspace:
    """The argument of every call that masks or embeds. Code that only needs the databases takes a `Storage`.

    Workspaces are cheap, and those of one open home share its `storage` and `models`.
    """

    def __init__(self, storage: Storage, models: ModelProvider, directory: Path | None) -> None:
        self.storage, self.models, self.directory = storage, models, directory
        self._policy_resolver = PolicyResolver(storage.log, directory)

    @classmethod
    def open_home(
        cls, home: Home, environment: RuntimeEnvironment, overrides: ModelOverrides, *, create: bool = True
    ) -> Self:
        """Open `home` for the current directory. The caller closes `storage`."""
        directory = None
        with suppress(OSError):  # the current directory may have been deleted
            directory = Path.cwd()
        storage = Storage(home, environment, create=create)
        return cls(storage, ModelProvider(storage.log, overrides), directory)

    def in_directory(self, directory: Path) -> Workspace:
        """Return a workspace on the same open home for another directory."""
        return Workspace(self.storage, self.models, directory)

    @property
    def policy(self) -> Policy:
        """The policy that currently applies in `directory`."""
        return self._policy_resolver.resolve_policy()

    def close(self) -> None:
        """Close the home, for every workspace that shares it."""
        self.storage.close()
