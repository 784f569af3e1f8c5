"""File change notifications. They are best effort: network shares emit none, so callers must also poll."""

import threading
from contextlib import suppress
from pathlib import Path

_DEBOUNCE_STEP_MILLISECONDS = 25
_MAX_DEBOUNCE_MILLISECONDS = 300


class DirectoryWatcher:
    """Sets `changed` whenever a file in `directory` changes, until the watcher is closed."""

    def __init__(self, directory: Path, changed: threading.Event, restart_interval_seconds: float) -> None:
        self._stop_event = threading.Event()
        self._thread = threading.Thread(
            target=self._watch_directory, args=(directory, changed, restart_interval_seconds), daemon=True
        )
        self._thread.start()

    def _watch_directory(self, directory: Path, changed: threading.Event, restart_interval_seconds: float) -> None:
        import watchfiles

        while not self._stop_event.is_set():
            # Restart an idle watch, because it does not follow a directory that was remounted or recreated.
            with suppress(OSError, RuntimeError, UnicodeError):  # watchfiles rejects paths that are not valid Unicode
                for changes in watchfiles.watch(
                    directory,
                    watch_filter=lambda _, path: not path.endswith(".tmp"),
                    debounce=_MAX_DEBOUNCE_MILLISECONDS,
                    step=_DEBOUNCE_STEP_MILLISECONDS,
                    stop_event=self._stop_event,
                    rust_timeout=int(restart_interval_seconds * 1000),
                    yield_on_timeout=True,
                    recursive=False,
                ):
                    if not changes:
                        break
                    changed.set()
                continue
            self._stop_event.wait(restart_interval_seconds)

    def close(self) -> None:
        """Stop watching. A thread that is blocked on an unresponsive mount is abandoned after 1 second."""
        self._stop_event.set()
        self._thread.join(1)
