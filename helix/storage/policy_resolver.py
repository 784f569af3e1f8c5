"""Finding the privacy policy that applies in a working directory."""

from functools import reduce
from pathlib import Path

from helix.events.bodies import PolicyBody
from helix.events.crdt.merge import find_unreplaced_events
from helix.events.errors import KeyMissing
from helix.events.event import Event
from helix.events.store.log import EventLog
from helix.privacy.policy import Policy


def get_policy_events(log: EventLog) -> list[Event]:
    """Return the valid `policy` events that no other one replaces."""
    with log.db.read_transaction():
        return find_unreplaced_events([event for event in log.get_events_by_kind("policy") if log.is_valid(event)])


def load_stored_policy(log: EventLog) -> Policy:
    """Return the store's own policy. Concurrent policies combine to the strictest."""
    policies = []
    for event in get_policy_events(log):
        if not isinstance(body := log.decrypt_body(event), PolicyBody):
            raise KeyMissing("the store's policy has not fully arrived; run `helix sync`, or set the policy again")
        policies.append(Policy.stored(body.toml))
    return reduce(Policy.strictest, policies) if policies else Policy()


class PolicyResolver:
    """The store's policy, tightened by the `.helix.toml` files of one directory and its parents."""

    def __init__(self, log: EventLog, directory: Path | None) -> None:
        self._log, self._directory = log, directory
        self._cache: tuple[list[bytes], Policy] | None = None

    def resolve_policy(self) -> Policy:
        """Return the current policy. The files are read again only when the store's policy changes."""
        event_ids = [event.id for event in get_policy_events(self._log)]
        if self._cache is None or self._cache[0] != event_ids:
            policy = load_stored_policy(self._log)
            self._cache = event_ids, policy.for_directory(self._directory) if self._directory else policy
        return self._cache[1]
