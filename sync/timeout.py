"""A timeout on each `Folder` call, because an unresponsive mount or an online-only file can block indefinitely."""

import errno
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

from helix.sync.folder import Entry, Folder

_MIN_BYTES_PER_SECOND = 1 << 20


class _TimedOutCall(NamedTuple):
    thread: threading.Thread
    message: str


class TimeoutFolder:
    """A `Folder` wrapper whose calls raise `TimeoutError` instead of blocking.

    A call that times out continues in its thread, which often makes a sync client fetch the file for the next sync.
    `timeout_seconds` is the base timeout of a read; the other operations allow a multiple of it.
    """

    def __init__(self, folder: Folder, timeout_seconds: float = 5) -> None:
        self.inner = folder
        self.location = folder.location
        self._timeout_seconds = timeout_seconds
        self._last_listing: dict[str, Entry] = {}
        self._timed_out_calls: dict[str, _TimedOutCall] = {}

    def list(self) -> dict[str, Entry]:
        self._last_listing = self._call_with_timeout("list", "", 3 * self._timeout_seconds, self.inner.list)
        return self._last_listing

    def read(self, name: str) -> bytes:
        file_size = self._last_listing.get(name, Entry(0, "")).size
        timeout_seconds = self._timeout_seconds + file_size / _MIN_BYTES_PER_SECOND
        # Many files block at once when a sync client is offline, so each blocked call shortens the next timeout.
        self._timed_out_calls = {key: call for key, call in self._timed_out_calls.items() if call.thread.is_alive()}
        timeout_seconds /= min(1 + len(self._timed_out_calls), 20)
        return self._call_with_timeout("read", name, timeout_seconds, lambda: self.inner.read(name))

    def write(self, name: str, data: bytes) -> Entry:
        timeout_seconds = 6 * self._timeout_seconds + 10 * len(data) / _MIN_BYTES_PER_SECOND
        return self._call_with_timeout("write", f"/{name}", timeout_seconds, lambda: self.inner.write(name, data))

    def delete(self, name: str) -> None:
        self._call_with_timeout("delete", f"/{name}", 3 * self._timeout_seconds, lambda: self.inner.delete(name))

    def _call_with_timeout[T](self, operation: str, key: str, timeout_seconds: float, function: Callable[[], T]) -> T:
        """Run `function` in a thread and return its result, or raise `TimeoutError` after `timeout_seconds`.

        While an earlier call with the same `key` is still blocked, repeat its error immediately. The message is
        identical because a pull reports a file's problem again whenever its text changes.
        """
        future: Future[T] = Future()

        def run_function() -> None:
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

        call = self._timed_out_calls.get(key)
        if call is None or not call.thread.is_alive():
            # Unlike an executor's thread, a daemon thread does not block interpreter exit.
            thread = threading.Thread(target=run_function, name="helix-folder", daemon=True)
            thread.start()
            thread.join(timeout_seconds)
            if future.done():
                return future.result()
            message = f"{operation} on {self.location} timed out after {round(timeout_seconds, 2):g} s"
            call = self._timed_out_calls[key] = _TimedOutCall(thread, message)
        raise TimeoutError(errno.ETIMEDOUT, call.message)
