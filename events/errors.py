"""The exceptions that Helix raises. A message names the cause and the next step, and never quotes sensitive input."""


class HelixError(Exception):
    """The base of all Helix errors. When `remember_many` rejects a note, `index` is its index in the batch."""

    index: int | None = None


class InvalidInput(HelixError, ValueError):
    """An argument or an input file is invalid."""


class TooLarge(InvalidInput):
    """Input exceeds a documented limit."""


class NotFound(HelixError, LookupError):
    """The id is unknown, forgotten or erased."""


class KeyMissing(HelixError):
    """A key that this device needs is not in its keystore."""


class WrongKey(HelixError):
    """A recovery key is mistyped or belongs to another store."""


class Revoked(HelixError):
    """This device was revoked, so other devices would ignore its writes."""


class InvalidEvent(HelixError):
    """An event is malformed or has an invalid signature. It will never become valid."""


class UpgradeNeeded(HelixError):
    """The data was written by a newer version of Helix."""


class StorageError(HelixError):
    """The home cannot be read or written."""


class Damaged(StorageError):
    """A database or a file fails its integrity check."""


class Unwritable(StorageError):
    """The home is read-only, or its disk is full. Reads still work."""


class StaleHandle(StorageError):
    """An open store was inherited through a fork, or its files were replaced. It must be opened again."""


class FolderError(HelixError):
    """A sync folder is missing, is unwritable or belongs to another store."""


class ModelUnavailable(HelixError):
    """A model is not on this machine and cannot be fetched or loaded."""


class DetectorFailed(HelixError):
    """A detector could not run, so nothing was stored or sent."""


class Blocked(HelixError):
    """The policy forbids this data at this boundary."""
