"""The return value of every operation that writes."""

from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class Change[T]:
    """The `result` of an operation for its caller, and what it wrote, for `helix.maintenance.runner`.

    `memory_ids` are the memories that may need new vectors. No maintenance follows unless the change `is_committed`,
    which a dry run is not.
    """

    result: T
    memory_ids: Collection[bytes] = ()
    is_committed: bool = True
