"""The standard streams: UTF-8 everywhere, and output errors that cannot interrupt a command's work."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast


def configure_streams() -> None:
    """Replace streams that the caller closed with the null device, and use UTF-8 regardless of the locale."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            if name == "stdin":
                stream.reconfigure(encoding="utf-8-sig", errors="strict")
            else:
                stream.reconfigure(encoding="utf-8", errors="replace")


class _ErrorDeferringStream:
    """A text stream that stores the first write error in `errors` instead of raising it."""

    def __init__(self, stream: TextIO, errors: list[OSError]) -> None:
        self._stream, self._errors = stream, errors

    def write(self, text: str) -> int:
        self._run_deferring_errors(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._run_deferring_errors(self._stream.flush)

    def _run_deferring_errors(self, operation: Callable[[], object]) -> None:
        try:
            operation()
        except OSError as error:
            if not self._errors:
                self._errors.append(error)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def defer_output_errors() -> Iterator[None]:
    """Complete the block even if stdout or stderr is a closed pipe or a full disk, then raise the first error."""
    errors: list[OSError] = []
    stdout, stderr = (cast("TextIO", _ErrorDeferringStream(stream, errors)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(stdout), redirect_stderr(stderr):
        yield
    if errors:
        raise errors[0]
