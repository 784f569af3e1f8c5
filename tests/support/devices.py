"""Multi-device helpers that copy events directly between logs, so that a test controls the delivery order."""

from helix import Helix
from helix.events.crypto.keys import RecoveryKey
from helix.events.store.append import append_events
from helix.events.store.enrollment import enroll_device, revoke_device
from helix.maintenance.runner import run_post_pull_tasks
from helix.storage.home import Home


def get_log(store):
    return store._storage.log


def get_all_events(store):
    return get_log(store).get_events_after(0, -1)


def join_new_device(member, home, event_source=None):
    """Enroll a new device of `member`'s store at `home`, and return it open.

    It starts with the events of `event_source` (default: `member`). No other device has its `enrol` event yet.
    """
    environment = member._storage.environment
    parsed_key = RecoveryKey.from_text(member.recovery_key())
    with Home(home).create_joined_log(parsed_key, environment) as log:
        append_events(log, get_all_events(event_source or member))
        enroll_device(log, parsed_key, home.name)
    new_store = Helix.open(home, environment=environment, models=member._workspace.models.overrides)
    run_post_pull_tasks(new_store._workspace)
    return new_store


def transfer_events(source, target, excluded_events=(), selected_events=None):
    """Append events to `target`'s log, and run its post-pull tasks.

    The events are `selected_events` (default: all of `source`'s) minus `excluded_events`.
    """
    excluded_ids = {event.id for event in excluded_events}
    events = [event for event in selected_events or get_all_events(source) if event.id not in excluded_ids]
    append_events(get_log(target), events)
    run_post_pull_tasks(target._workspace)


def capture_written_events(store, action):
    """Call `action`, and return the events that it appended to `store`'s log and its result."""
    start_position = get_log(store).get_end_position().position
    result = action()
    return get_log(store).get_events_after(start_position, -1), result


def exchange_until_converged(*stores):
    """Exchange events between all `stores` until no log grows, then assert that their digests are equal."""
    for _ in range(8):
        previous_positions = [get_log(store).get_end_position() for store in stores]
        for source in stores:
            for target in stores:
                if source is not target:
                    transfer_events(source, target)
        if previous_positions == [get_log(store).get_end_position() for store in stores]:
            assert len({store.digest() for store in stores}) == 1
            return
    raise AssertionError("the logs were still growing after 8 exchange rounds")


def write_revocation(revoker, lost_device, recovery_key):
    """Append an event to `revoker`'s log that revokes `lost_device`, without running maintenance."""
    return revoke_device(get_log(revoker), RecoveryKey.from_text(recovery_key), get_log(lost_device).keys.id)


def dump_decrypted_bodies(store):
    """Return the repr of every body that `store` can decrypt, one per line."""
    log = get_log(store)
    return "\n".join(repr(log.decrypt_body(event)) for event in get_all_events(store))


def get_memory_texts(store):
    return sorted(memory.text for memory in store.memories())
