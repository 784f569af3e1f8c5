"""Fail-closed masking, shared by the logging filter and the span exporter."""

import threading
from typing import Any

from helix.events.errors import Blocked
from helix.privacy.guard import Guard

_masking_state = threading.local()


class ContentWithheldError(Exception):
    """The content must not be emitted. The message is the notice that replaces it."""


def mask_or_withhold(guard: Guard, value: object) -> Any:
    """Return `value` masked by `guard`. Raise `ContentWithheldError` if it is blocked or cannot be checked."""
    # A detector that logs would otherwise recurse infinitely.
    if getattr(_masking_state, "is_active", False):
        raise ContentWithheldError("[withheld by Helix: emitted while a detector was running]")
    _masking_state.is_active = True
    try:
        return guard.mask(value)
    except Blocked as error:
        cause = str(error)
    except Exception as error:
        cause = f"it could not be checked ({type(error).__name__})"
    finally:
        _masking_state.is_active = False
    raise ContentWithheldError(f"[withheld by Helix: {cause}]")
