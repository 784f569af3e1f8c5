"""The memory IDs of items imported from other systems. This derivation is part of the stored format.

An ID is a hash of the item's identity, permuted under the store's hashing key. The permutation is invertible, so a
home that joins another store can convert its imported memories' IDs to those that they have in that store.
"""

from collections.abc import Iterable
from hashlib import sha256

from helix.events.placeholders import compute_keyed_hash

_FEISTEL_ROUNDS = range(4)


def derive_import_id(key: bytes, identity: str) -> bytes:
    """Return the memory ID of `identity` under the store's hashing `key`."""
    return _apply_feistel_network(key, sha256(identity.encode()).digest()[:16], _FEISTEL_ROUNDS)


def convert_import_id(memory_id: bytes, old_key: bytes, new_key: bytes) -> bytes:
    """Return the ID under `new_key` of the item whose ID under `old_key` is `memory_id`."""
    return _apply_feistel_network(
        new_key, _apply_feistel_network(old_key, memory_id, reversed(_FEISTEL_ROUNDS)), _FEISTEL_ROUNDS
    )


def _apply_feistel_network(key: bytes, block: bytes, rounds: Iterable[int]) -> bytes:
    """Permute the 16-byte `block` under `key`. Reversing `rounds` gives the inverse permutation."""
    left, right = int.from_bytes(block[:8]), int.from_bytes(block[8:])
    for index in rounds:
        left, right = right, left ^ int.from_bytes(compute_keyed_hash(key, "identity", f"{index}{right:016x}", 8))
    return right.to_bytes(8) + left.to_bytes(8)
