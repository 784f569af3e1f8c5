"""The content keys that `key` events grant, and which of them this device can unwrap. No I/O."""

from collections.abc import Callable, Iterator

from helix.events.crdt.membership import Membership
from helix.events.crypto.encryption import unwrap_secret
from helix.events.crypto.keys import KeySet, compute_content_key_id
from helix.events.event import Event, KeyGrant


class ContentKeys:
    """Content keys by id. Each is unwrapped on first use, because a store has one per device and revocation."""

    def __init__(self, device: KeySet) -> None:
        self._device_keys = device
        self.grants: dict[bytes, list[Event]] = {}
        self._unwrapped_keys: dict[bytes, bytes] = {}

    def add_grant(self, event: Event) -> None:
        """Register the `key` event `event`."""
        self.grants.setdefault(event.public.id, []).append(event)

    def get_key(self, key_id: bytes | None) -> bytes | None:
        """Return the content key `key_id`, or None if it was not granted to this device."""
        if (
            key_id is not None
            and key_id not in self._unwrapped_keys
            and (key := self.unwrap_key(key_id, self._device_keys))
        ):
            self._unwrapped_keys[key_id] = key
        return self._unwrapped_keys.get(key_id) if key_id else None

    def unwrap_key(self, key_id: bytes, recipient_keys: KeySet) -> bytes | None:
        """Return the content key `key_id`, or None if it was not granted to `recipient_keys`."""
        for event in self.grants.get(key_id, ()):
            for recipient, wrapped_key in event.public.wraps:
                key = (
                    unwrap_secret(wrapped_key, recipient_keys.box_private_key)
                    if recipient == recipient_keys.id
                    else None
                )
                if key and len(key) == 32 and compute_content_key_id(key) == key_id:
                    return key
        return None

    def find_encryption_key_id(self, members: Membership) -> bytes | None:
        """Return the id of a key that this device generated after every revocation in `members`, or None."""
        for key_id, events in reversed(self.grants.items()):
            for event in events:
                grant: KeyGrant = event.public
                is_generated_here = grant.minted and event.header.author == self._device_keys.id
                if is_generated_here and members.revocations.keys() <= set(grant.revocations) and self.get_key(key_id):
                    return key_id
        return None

    def iter_unshared_keys(
        self, members: Membership, is_valid: Callable[[Event], bool]
    ) -> Iterator[tuple[bytes, list[bytes], tuple[bytes, ...]]]:
        """Yield (key id, devices that lack it, ids of its linked revocations) for each key that active devices lack.

        A key is skipped until all of its linked revocations are stored. Otherwise it could be shared with a device that
        one of them revoked.
        """
        active_devices = members.get_active_devices()
        for key_id, events in self.grants.items():
            valid_grants = [event.public for event in events if is_valid(event)]
            # Invalid grants count only if there is no valid one, so a revoked device cannot block a valid key.
            linking_grants = valid_grants or [event.public for event in events]
            linked_revocations = {revocation for grant in linking_grants for revocation in grant.revocations}
            recipients = {recipient for grant in valid_grants for recipient, _ in grant.wraps}
            if self.get_key(key_id) is None:
                recipients.discard(self._device_keys.id)
            if (
                missing_recipients := sorted(active_devices.keys() - recipients)
            ) and linked_revocations <= members.revocations.keys():
                yield key_id, missing_recipients, tuple(sorted(linked_revocations))
