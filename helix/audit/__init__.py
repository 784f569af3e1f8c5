"""Keyless auditing of a store from a sync folder or a .dna file. See docs/audit.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from helix.audit.auditor import Audit, verify
    from helix.audit.erasures import ErasureCheck
    from helix.audit.findings import Verification
    from helix.audit.replay import Replay

__all__ = ["Audit", "ErasureCheck", "Replay", "Verification", "verify"]


def __getattr__(name: str) -> Any:
    # Import lazily: a worker process needs none of these names, and so uses less memory.
    if name in __all__:
        return getattr(import_module("helix.audit.auditor"), name)
    raise AttributeError(f"module 'helix.audit' has no attribute {name!r}")
