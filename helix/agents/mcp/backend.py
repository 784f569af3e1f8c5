"""The server's store. Opening it, loading models and syncing start after the handshake, so they never delay it."""

import gc
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

from helix.agents.mcp import schemas
from helix.agents.mcp.session_config import SessionConfig
from helix.events.errors import HelixError, StaleHandle, Unwritable

if TYPE_CHECKING:
    from helix.agents.mcp.tools import ToolHandlers, ToolResult
    from helix.api.store import Helix

_FINAL_SYNC_TIMEOUT_SECONDS = 3
_WARMUP_TEXT = "Ann Lee wrote to ann@example.com about the build"


class McpBackend:
    """Opens the store lazily. Each call retries a failed open, so repairing the store requires no restart."""

    def __init__(self, session_config: SessionConfig) -> None:
        self._session_config = session_config
        self._lock = threading.Lock()
        self._store_and_tools: tuple[Helix, ToolHandlers] | None = None
        self._warmup_thread = threading.Thread(target=self._preload_models, daemon=True)
        self._stop_event = threading.Event()
        self._has_written = False

    def handle_call(self, call: schemas.ToolCall) -> ToolResult:
        """Run one tool call and return its result. Raise `HelixError` if it fails."""
        self._has_written |= not call.hints["readOnlyHint"]
        store, tools = self._open_store()
        try:
            return tools.handle_call(call)
        except StaleHandle, Unwritable:  # the home was restored, or its disk was full when it was opened
            self._discard_store(store)
            return self._open_store()[1].handle_call(call)

    def start_warmup(self) -> None:
        """Start loading the store and models in the background, unless already started. Call from one thread only."""
        if self._warmup_thread.ident is None:
            self._warmup_thread.start()

    def finish_session(self) -> None:
        """Stop watching and, after any write, run a final sync with a timeout. The next sync pushes what remains."""
        self._stop_event.set()
        if self._store_and_tools and self._has_written:
            sync_thread = threading.Thread(target=_sync_store, args=(self._store_and_tools[0],), daemon=True)
            sync_thread.start()
            sync_thread.join(_FINAL_SYNC_TIMEOUT_SECONDS)

    def _open_store(self) -> tuple[Helix, ToolHandlers]:
        """Return the store and its tool handlers. The first call opens the store and starts its sync watcher."""
        with self._lock:
            if self._store_and_tools is None:
                from helix.agents.mcp.tools import ToolHandlers
                from helix.api.store import Helix

                store = Helix.open(self._session_config.home).in_directory(self._session_config.directory)
                self._store_and_tools = store, ToolHandlers(store, self._session_config)
                self._stop_event = threading.Event()
                threading.Thread(target=_watch_store, args=(store, self._stop_event), daemon=True).start()
            return self._store_and_tools

    def _discard_store(self, store: Helix) -> None:
        """Close `store` so that the next call reopens it, unless another thread has already done so."""
        with self._lock:
            if self._store_and_tools and self._store_and_tools[0] is store:
                self._store_and_tools = None
                self._stop_event.set()
                store.close()

    def _preload_models(self) -> None:
        try:
            _, tools = self._open_store()
            tools.session.preload_embedder()
            tools.handle_call(schemas.SearchCall(_WARMUP_TEXT))
            tools.session.preload_detectors(_WARMUP_TEXT)
            gc.freeze()  # otherwise a full collection traverses every imported object during a tool call
        except HelixError as error:
            print(f"helix mcp: {error}", file=sys.stderr)


def _watch_store(store: Helix, stop_event: threading.Event) -> None:
    with suppress(StaleHandle):  # the next tool call reopens the store
        store.watch(stop_event)


def _sync_store(store: Helix) -> None:
    try:
        store.try_sync()
    except HelixError as error:
        print(f"helix mcp: {error}", file=sys.stderr)
