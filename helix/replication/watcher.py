"""Continuous sync, triggered by a change in a folder, by a local write, and by a periodic scan."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from helix.events.errors import HelixError, InvalidInput, StaleHandle
from helix.events.store.log import LogPosition
from helix.replication import sync
from helix.replication.sync import SyncReport
from helix.storage.workspace import Workspace
from helix.sync.watcher import DirectoryWatcher

# The interval at which the log is polled for writes by any process.
_POLL_INTERVAL_SECONDS = 0.1
_MAX_SCAN_INTERVAL_SECONDS = 86_400
_CHUNK_BATCH_SIZE = 48

SyncListener = Callable[[SyncReport], None]


def run_sync_loop(workspace: Workspace, stop: threading.Event, interval: float, listener: SyncListener | None) -> None:
    """Sync until `stop` is set, with a scan every `interval` seconds, and pass each report to `listener`.

    A folder's failure does not end the loop, and folders that are linked later are included.
    """
    if not 0 < interval <= _MAX_SCAN_INTERVAL_SECONDS:
        raise InvalidInput(
            f"interval must be above 0 and at most {_MAX_SCAN_INTERVAL_SECONDS:,} seconds, not {interval}; "
            "choose another"
        )
    scheduler = _SyncScheduler(workspace, stop, interval)
    try:
        while not stop.is_set():
            if report := scheduler.sync_if_due():
                if listener:
                    listener(report)
            else:
                scheduler.change_event.wait(_POLL_INTERVAL_SECONDS)
    finally:
        for directory_watcher in scheduler.directory_watchers.values():
            directory_watcher.close()


@contextmanager
def watch_in_background(workspace: Workspace, interval: float, listener: SyncListener | None) -> Iterator[None]:
    """Run `run_sync_loop` on a background thread for the duration of the `with` block."""
    stop = threading.Event()

    def run_watcher() -> None:
        with suppress(StaleHandle):  # the next call on the store raises it too
            run_sync_loop(workspace, stop, interval, listener)

    thread = threading.Thread(target=run_watcher, name="helix-sync", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


class _SyncScheduler:
    """Tracks folder changes, log writes and the scan timer, and syncs when one of them requires it."""

    def __init__(self, workspace: Workspace, stop: threading.Event, interval_seconds: float) -> None:
        self._workspace = workspace
        self._stop_event = stop
        self._interval_seconds = interval_seconds
        self.change_event = threading.Event()
        self.directory_watchers: dict[str, DirectoryWatcher] = {}
        self._synced_position: LogPosition | None = None
        self._next_scan_time = 0.0

    def sync_if_due(self) -> SyncReport | None:
        """Sync and return the report if a scan is due or something has changed. Otherwise return None."""
        is_scan_due = self._is_scan_due()
        try:
            if not (is_scan_due or self._has_changes()):
                return None
            self.change_event.clear()
            self._synced_position = self._workspace.storage.log.get_end_position()
            if is_scan_due:
                self._next_scan_time = time.monotonic() + self._interval_seconds
            self._update_directory_watchers()
            # Only scans compact: deleting a file requires several syncs, which must not all run within a second.
            report = sync.sync_available_folders(self._workspace, compact=is_scan_due, embed=False)
            if report.folders:
                self._embed_backlog(report)
        except StaleHandle:
            raise  # no later sync of this handle can succeed
        except HelixError as error:
            self._stop_event.wait(1)
            return SyncReport(warnings=[str(error)])
        return report

    def _is_scan_due(self) -> bool:
        return time.monotonic() >= self._next_scan_time

    def _has_changes(self) -> bool:
        return self.change_event.is_set() or self._workspace.storage.log.get_end_position() != self._synced_position

    def _embed_backlog(self, report: SyncReport) -> None:
        """Embed in small batches until a sync is due, so that a backlog delays no sync. It resumes after that sync."""
        embedded_counts: list[int] = []
        while True:
            embedded_counts.clear()
            sync.embed_received_chunks(
                self._workspace, report, lambda count, _: embedded_counts.append(count), _CHUNK_BATCH_SIZE
            )
            if not embedded_counts or self._stop_event.is_set() or self._has_changes() or self._is_scan_due():
                return

    def _update_directory_watchers(self) -> None:
        """Keep one `DirectoryWatcher` for each linked folder that is a local directory."""
        directories = {location for location in self._workspace.storage.links.list_locations() if "://" not in location}
        for location in self.directory_watchers.keys() - directories:
            self.directory_watchers.pop(location).close()
        for location in directories - self.directory_watchers.keys():
            self.directory_watchers[location] = DirectoryWatcher(
                Path(location), self.change_event, self._interval_seconds
            )
            # An early scan detects the changes that occur before the watcher has started.
            self._next_scan_time = min(self._next_scan_time, time.monotonic() + 1)
