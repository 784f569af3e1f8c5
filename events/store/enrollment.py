"""Membership operations, which require the recovery key, and sharing content keys with devices that lack them."""

from helix.events.bodies import EnrollmentBody
from helix.events.crypto.encryption import unwrap_secret, wrap_secret
from helix.events.crypto.keys import RecoveryKey
from helix.events.errors import WrongKey
from helix.events.event import Enrollment, Event, Genesis, Revocation
from helix.events.store.log import EventLog
from helix.events.store.writer import open_event_writer


def check_recovery_key(log: EventLog, recovery: RecoveryKey) -> None:
    """Raise `WrongKey` unless `recovery` is the recovery key of the store in `log`."""
    if recovery.store_id != log.store_id:
        raise WrongKey("that recovery key belongs to another store; use the one that was saved for this store")


def create_store(log: EventLog, recovery: RecoveryKey, name: str) -> None:
    """Initialize the empty `log` with a `genesis` event, and enroll this device as `name`."""
    random = log.environment.random
    with log.db.write_transaction():
        with open_event_writer(log) as writer:
            writer.add_event(
                "genesis",
                public=Genesis(recovery.box_public_key, wrap_secret(random(32), recovery.box_public_key, random)),
                signer=recovery,
            )
        enroll_device(log, recovery, name)


def enroll_device(log: EventLog, recovery: RecoveryKey, name: str) -> None:
    """Append an `enrol` event signed by `recovery`, and grant this device every known content key.

    `log` must contain the store's `genesis` event. Raise `WrongKey` if `recovery` belongs to another store.
    """
    check_recovery_key(log, recovery)
    with log.db.write_transaction():
        genesis = log.members.genesis
        assert genesis is not None
        hashing_key = unwrap_secret(genesis.public.hashing_key, recovery.box_private_key)
        assert hashing_key is not None
        enrollment = Enrollment(
            log.keys.id,
            log.keys.box_public_key,
            wrap_secret(hashing_key, log.keys.box_public_key, log.environment.random),
        )
        with open_event_writer(log) as writer:
            writer.add_event("enrol", public=enrollment, body=EnrollmentBody(name), signer=recovery)
        share_content_keys(log, recovery)


def revoke_device(log: EventLog, recovery: RecoveryKey, device: bytes) -> Event:
    """Append and return a `revoke` event that invalidates all later events of `device`.

    Its events that are already in `log` remain valid. Every member then encrypts under a new content key.
    """
    check_recovery_key(log, recovery)
    with open_event_writer(log) as writer:
        heads = tuple(event_id for _, event_id in log.get_chain_tips().get(device, ()))
        return writer.add_event("revoke", public=Revocation(device, heads), signer=recovery)


def share_content_keys(log: EventLog, recovery: RecoveryKey | None = None) -> int:
    """Grant each key that this device or `recovery` can unwrap to the active devices that lack it.

    Return the number of `key` events written.
    """

    def find_pending_grants() -> list[tuple[bytes, dict[bytes, bytes], tuple[bytes, ...]]]:
        members, content_keys = log.members, log.content_keys
        active_devices = members.get_active_devices()
        return [
            (key, {device: active_devices[device].box for device in missing_recipients}, revocations)
            for key_id, missing_recipients, revocations in content_keys.iter_unshared_keys(members, log.is_valid)
            if log.keys.id in active_devices
            and (key := content_keys.get_key(key_id) or (recovery and content_keys.unwrap_key(key_id, recovery)))
        ]

    with log.db.read_transaction():
        if not find_pending_grants():
            return 0
    with open_event_writer(log) as writer:
        grants = find_pending_grants()
        for key, box_keys, revocations in grants:
            writer.grant_key(key, box_keys, revocations, minted=False)
    return len(grants)
