"""Replacing the store's privacy policy."""

from helix.events.bodies import PolicyBody
from helix.memories.change import Change
from helix.privacy.policy import Policy
from helix.storage.storage import Storage


def write_policy(storage: Storage, policy: Policy) -> Change[None]:
    """Append a `policy` event that replaces all earlier ones, on every device once they sync."""
    with storage.write_transaction() as (writer, _):
        replaced_ids = [event.id for event in storage.log.get_events_by_kind("policy")]
        writer.add_event("policy", body=PolicyBody(policy.to_toml()), replaces=replaced_ids)
    return Change(None)
