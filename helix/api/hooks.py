"""The calls behind agents' hooks: reading context under a deadline, and capturing a transcript in the background."""

import os
import threading
from contextlib import closing, suppress
from pathlib import Path

from helix.api.store import Helix
from helix.config.repositories import get_working_scope
from helix.events.errors import HelixError, StorageError
from helix.events.store.log import RuntimeEnvironment
from helix.events.store.sqlite_errors import DatabaseBusy
from helix.maintenance.runner import embed_backlog
from helix.models.hub import EMBEDDER
from helix.storage.home import Home
from helix.storage.model_provider import ModelOverrides, check_embedder
from helix.storage.workspace import Workspace

_BUSY_TIMEOUT_SECONDS = 0.3
_MAX_BACKLOG_EVENT_COUNT = 500
_CAPTURE_LOCK_TIMEOUT_SECONDS = 600  # after that, the next capture reads the same turns


def read_hook_context(home: Path | None, directory: Path, query: str | None, budget: int, thread: str) -> str | None:
    """Return `Helix.context` for the project in `directory`, masked for the tools boundary, without any long wait.

    It runs no scrub, downloads no model and loads only the default embedder. It returns None if the index is too far
    behind the log; `capture_transcript` catches up.
    """
    if not Home(home).has_store():
        return ""
    if query and EMBEDDER.is_installed:
        threading.Thread(target=_preload_embedder, daemon=True).start()
    with closing(Workspace.open_home(Home(home), RuntimeEnvironment(), ModelOverrides(), create=False)) as workspace:
        storage = workspace.storage
        for database in (storage.log.db, storage.index.db):
            database.set_busy_timeout(_BUSY_TIMEOUT_SECONDS)
        if storage.index.count_pending_events() > _MAX_BACKLOG_EVENT_COUNT:
            return None
        with storage.index.db.read_transaction():
            embedder_names = {workspace.models.get_embedder_name(), storage.index.vectors.get_model_name()}
        is_default_usable = EMBEDDER.is_installed and embedder_names <= {None, "", EMBEDDER.name}
        workspace.models.overrides = ModelOverrides(keywords_only=not is_default_usable)
        os.environ["HF_HUB_OFFLINE"] = "1"
        store = Helix(workspace.in_directory(directory))
        try:
            scope, guard = get_working_scope(directory), store.guard("tools")
            return store.context(query, budget=budget, scope=scope, thread=thread, guard=guard)
        except DatabaseBusy:
            raise StorageError("the store is busy, so this prompt has no memories; the next prompt retries") from None


def capture_transcript(home: Path | None, transcript: Path | None) -> None:
    """Import the new turns of `transcript`, if there is one, and then index and embed the home's backlog."""
    with Helix.open(home) as store:
        acquire_lock = store._workspace.storage.home.acquire_lock
        if transcript:
            with acquire_lock("capture", _CAPTURE_LOCK_TIMEOUT_SECONDS):
                store.import_files(transcript)
        # One process is enough for a backlog, however many hooks have found it.
        with suppress(TimeoutError), acquire_lock("backlog", 0):
            embed_backlog(store._workspace)


def _preload_embedder() -> None:
    """Load the default embedder. Most of that releases the GIL, so it overlaps with reading the index."""
    from helix.models.embedder import load_embedder

    with suppress(HelixError):  # the search raises the same error
        check_embedder(load_embedder())
