"""Helix: private memory for coding agents that follows you across machines and can prove that it forgot."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from helix.api.asynchronous import AsyncHelix as AsyncHelix
    from helix.api.asynchronous import AsyncView as AsyncView
    from helix.api.store import Helix as Helix
    from helix.api.view import View as View
    from helix.audit import Audit as Audit
    from helix.domain.types import Hit as Hit
    from helix.domain.types import Memory as Memory
    from helix.domain.types import Note as Note
    from helix.entities.profile import About as About
    from helix.erasure.erase import ErasureReport as ErasureReport
    from helix.events.errors import Blocked as Blocked
    from helix.events.errors import Damaged as Damaged
    from helix.events.errors import DetectorFailed as DetectorFailed
    from helix.events.errors import FolderError as FolderError
    from helix.events.errors import HelixError as HelixError
    from helix.events.errors import InvalidInput as InvalidInput
    from helix.events.errors import KeyMissing as KeyMissing
    from helix.events.errors import ModelUnavailable as ModelUnavailable
    from helix.events.errors import NotFound as NotFound
    from helix.events.errors import Revoked as Revoked
    from helix.events.errors import StorageError as StorageError
    from helix.events.errors import TooLarge as TooLarge
    from helix.events.errors import UpgradeNeeded as UpgradeNeeded
    from helix.events.errors import WrongKey as WrongKey
    from helix.operations.review import Pending as Pending
    from helix.privacy.log_filter import RedactingFilter as RedactingFilter
    from helix.privacy.policy import Policy as Policy
    from helix.privacy.redactor import Redactor as Redactor
    from helix.privacy.sensitive import Sensitive as Sensitive
    from helix.replication.adoption import Adoption as Adoption
    from helix.replication.devices import Member as Member
    from helix.replication.devices import RevocationReport as RevocationReport
    from helix.replication.status import Status as Status
    from helix.replication.sync import SyncReport as SyncReport
    from helix.summaries.llm import Summariser as Summariser

# Imported on first use, so that the command line starts fast.
_EXPORTS_BY_MODULE = {
    "helix.audit": ("Audit",),
    "helix.entities.profile": ("About",),
    "helix.api.asynchronous": ("AsyncHelix", "AsyncView"),
    "helix.api.view": ("View",),
    "helix.erasure.erase": ("ErasureReport",),
    "helix.events.errors": (
        "Blocked",
        "Damaged",
        "DetectorFailed",
        "FolderError",
        "HelixError",
        "InvalidInput",
        "KeyMissing",
        "ModelUnavailable",
        "NotFound",
        "Revoked",
        "StorageError",
        "TooLarge",
        "UpgradeNeeded",
        "WrongKey",
    ),
    "helix.domain.types": ("Hit", "Memory", "Note"),
    "helix.privacy.log_filter": ("RedactingFilter",),
    "helix.privacy.policy": ("Policy",),
    "helix.privacy.redactor": ("Redactor",),
    "helix.privacy.sensitive": ("Sensitive",),
    "helix.operations.review": ("Pending",),
    "helix.replication.adoption": ("Adoption",),
    "helix.replication.devices": ("Member", "RevocationReport"),
    "helix.replication.status": ("Status",),
    "helix.replication.sync": ("SyncReport",),
    "helix.api.store": ("Helix",),
    "helix.summaries.llm": ("Summariser",),
}

if not TYPE_CHECKING:  # a type checker that sees __getattr__ accepts any misspelled name
    __all__ = sorted(name for names in _EXPORTS_BY_MODULE.values() for name in names)

    def __getattr__(name: str) -> Any:
        for module, names in _EXPORTS_BY_MODULE.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'helix' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
