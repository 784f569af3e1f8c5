"""The hook's detached process, which imports a conversation's new turns and brings the index up to date."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path


def spawn_capture_process(home: Path | None, transcript: Path | None = None) -> None:
    """Start a capture process that inherits none of the agent's pipes and outlives the agent."""
    import subprocess

    if transcript and not transcript.is_file():
        return
    creation_flags = 0
    if sys.platform == "win32":
        creation_flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
    subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, str(home or ""), str(transcript or "")],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        creationflags=creation_flags,
    )


def consume_failure_message() -> str | None:
    """Return and delete the message of the last failed capture. Return None if there is none."""
    with suppress(OSError):
        message = _get_failure_path().read_text(encoding="utf-8", errors="replace")
        _get_failure_path().unlink()
        return message
    return None


def _run_capture(home: str, transcript: str) -> None:
    from helix.api.hooks import capture_transcript

    if hasattr(os, "nice"):
        os.nice(5)
    capture_transcript(Path(home) if home else None, Path(transcript) if transcript else None)


def _get_failure_path() -> Path:
    from helix.events.filesystem import get_config_directory

    return get_config_directory() / "capture-failed.txt"


def _record_failure(error: Exception) -> None:
    """Save a message for the user. It names only the class of `error`: even a `HelixError` can quote a path."""
    _get_failure_path().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    _get_failure_path().write_text(
        f"Helix could not capture a conversation on {time.strftime('%Y-%m-%d at %H:%M')} ({type(error).__name__}). "
        "Run `helix import` to see the cause and import the missing turns.",
        encoding="utf-8",
    )


if __name__ == "__main__":
    try:
        _run_capture(*sys.argv[1:])
    except Exception as error:
        _record_failure(error)
