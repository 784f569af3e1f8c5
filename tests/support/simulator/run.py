"""One run: set up three devices, execute random steps, sync until convergence, and check the invariants."""

import random
from contextlib import contextmanager, suppress

import apsw

import helix
from helix.events.store.deletion import get_tombstones_by_stage
from simulator import faults, invariants, operations
from simulator.machines import DAY_SECONDS, SimulatedCrash, Simulation

STEP_COUNT = 60
# Errors that a call may correctly raise after another device's concurrent change, or while the folder is unavailable.
_EXPECTED_ERRORS = (helix.NotFound, helix.InvalidInput, helix.Revoked, helix.FolderError, helix.KeyMissing)
_ACTION_WEIGHTS = operations.OPERATIONS | faults.FAULTS
# Each of these actions simulates several processes, so no crash is injected into it.
_CRASH_EXEMPT_ACTIONS = {operations.join_device, *faults.FAULTS}
_IDLE_ROUND_COUNT = 3  # a redundant pack is deleted only by the third sync that observes it


def run_simulation(seed, directory):
    """Run `seed` in the empty `directory`. Return one trace line per step, followed by the final digest."""
    simulation = Simulation(directory, random.Random(seed))
    try:
        with _inject_commit_crashes(simulation):
            _create_initial_machines(simulation)
            for _ in range(STEP_COUNT):
                _run_step(simulation)
            _run_to_convergence(simulation)
            invariants.check_converged_state(simulation)
            return [*simulation.trace, simulation.machines[0].store.digest()]
    except Exception as error:
        error.add_note(f"seed {seed}, after: {', '.join(simulation.trace)}")
        raise
    finally:
        for machine in simulation.machines + simulation.revoked_machines:
            machine.close_store()


@contextmanager
def _inject_commit_crashes(simulation):
    """Make each commit a crash point, on every SQLite connection that is opened within the block."""

    def install_commit_hook(connection):
        connection.set_commit_hook(lambda: bool(simulation.check_crash_point()))

    apsw.connection_hooks.append(install_commit_hook)
    try:
        yield
    finally:
        apsw.connection_hooks.remove(install_commit_hook)


def _create_initial_machines(simulation):
    first_machine = simulation.create_machine()
    first_machine.open_store()
    simulation.machines.append(first_machine)
    simulation.recovery_key = first_machine.store.recovery_key()
    for _ in range(2):
        operations.remember_text(simulation, first_machine)
    for replica in first_machine.replicas:
        first_machine.store.link(replica)
        replica.upload_changes()
    for _ in range(2):
        operations.join_device(simulation)


def _run_step(simulation):
    """Run one random action on a random machine, and reopen its store if the action crashes."""
    rng = simulation.rng
    simulation.now += rng.randrange(1, 600)
    machine = rng.choice(simulation.machines * 2 + simulation.revoked_machines)
    [action] = rng.choices(list(_ACTION_WEIGHTS), _ACTION_WEIGHTS.values())
    simulation.crash_countdown = (
        rng.randrange(12) if action not in _CRASH_EXEMPT_ACTIONS and rng.random() < 0.08 else None
    )
    simulation.trace.append(f"{machine.name} {action.__name__}")
    try:
        with suppress(*_EXPECTED_ERRORS):
            action(simulation, machine)
        simulation.crash_countdown = None
    except SimulatedCrash:
        simulation.crash_countdown = None
        simulation.trace[-1] += " (crash)"
        machine.close_store()
        machine.open_store()
    if machine in simulation.machines:
        invariants.check_step(simulation, machine)


def _run_to_convergence(simulation):
    """Clear the faults, sync until nothing is written, advance time past the undo window, and sync again."""
    for machine in simulation.machines + simulation.revoked_machines:
        faults.clear_faults(simulation, machine)
        for replica in machine.replicas:
            replica.upload_changes()
    invariants.check_equal_digests([machine for machine in simulation.machines if not _has_pending_receipt(machine)])
    for machine in simulation.machines:
        machine.clock_skew_seconds = 0
        for replica in machine.replicas:
            replica.download_changes()
            machine.store.link(replica)
            replica.upload_changes()
    _sync_until_converged(simulation, 1)
    simulation.now += 3 * 365 * DAY_SECONDS  # later than any timestamp from a skewed clock
    _sync_until_converged(simulation, 1)
    simulation.now += 8 * DAY_SECONDS
    _sync_until_converged(simulation, _IDLE_ROUND_COUNT)


def _has_pending_receipt(machine):
    """Return whether `machine` may have applied a tombstone without publishing a valid receipt.

    Such a tombstone is in effect locally, but on other devices only once the receipt confirms it.
    """
    return bool(get_tombstones_by_stage(machine.log, "applied")) or machine.device_id in machine.log.members.revoked


def _sync_until_converged(simulation, required_idle_rounds):
    """Sync all machines until `required_idle_rounds` consecutive rounds change no log and no folder."""
    idle_rounds = 0
    for _ in range(25):
        previous_counters = _get_change_counters(simulation)
        for machine in simulation.machines:
            for replica in machine.replicas:
                replica.download_changes()
            machine.store.sync()
            for replica in machine.replicas:
                replica.upload_changes()
        idle_rounds = idle_rounds + 1 if _get_change_counters(simulation) == previous_counters else 0
        if idle_rounds == required_idle_rounds:
            return
    raise invariants.InvariantViolation("sync does not converge")


def _get_change_counters(simulation):
    return [
        (machine.log.get_end_position(), [replica.change_count for replica in machine.replicas])
        for machine in simulation.machines
    ]
