"""Injected faults, in addition to the delays and reordering in every sync and the crashes in any operation.

Each takes the simulation and a machine. `FAULTS` maps it to its selection weight.
"""

import shutil

from helix.events.bodies import Content
from helix.events.event import Source
from helix.events.store.writer import open_event_writer
from simulator.machines import DAY_SECONDS


def _pick_file_name(simulation, files):
    """Return a list of one random name from `files`, or an empty list if there is none."""
    return simulation.rng.sample(sorted(files), min(1, len(files)))


def duplicate_file(simulation, machine):
    cloud = simulation.rng.choice(simulation.clouds)
    for name in _pick_file_name(simulation, cloud.files):
        cloud.create_conflict_copy(name, cloud.files[name])


def rename_file(simulation, machine):
    cloud = simulation.rng.choice(simulation.clouds)
    for name in _pick_file_name(simulation, cloud.files):
        cloud.create_conflict_copy(name, cloud.files[name])
        cloud.put_file(name, None)


def truncate_file(simulation, machine):
    """Truncate a file permanently in the cloud, or temporarily in one replica, as a partial download does."""
    replica = simulation.rng.choice(machine.replicas)
    for name in _pick_file_name(simulation, replica.cloud.files):
        truncated_data = replica.cloud.files[name][: simulation.rng.randrange(len(replica.cloud.files[name]) + 1)]
        if simulation.rng.random() < 0.5:
            replica.cloud.put_file(name, truncated_data)
        elif name not in replica.pending_uploads:
            replica.set_local_file(name, truncated_data)
            replica.pending_downloads[name] = None
            machine.store.sync()


def make_file_unreadable(simulation, machine):
    replica = simulation.rng.choice(machine.replicas)
    replica.unreadable_names.update(_pick_file_name(simulation, replica.cloud.files))


def restore_old_file(simulation, machine):
    cloud = simulation.rng.choice(simulation.clouds)
    if cloud.history:
        cloud.put_file(*simulation.rng.choice(cloud.history))


def clear_folder(simulation, machine):
    replica = simulation.rng.choice(machine.replicas)
    replica.cloud.delete_all_files()
    if simulation.rng.random() < 0.7:
        replica.download_changes()
        machine.store.link(replica)
        replica.upload_changes()


def unmount_folder(simulation, machine):
    simulation.rng.choice(machine.replicas).is_mounted = False


def fill_disk(simulation, machine):
    simulation.rng.choice(machine.replicas).is_disk_full = True


def clear_faults(simulation, machine):
    for replica in machine.replicas:
        replica.clear_faults()


def set_clock_skew(simulation, machine):
    machine.clock_skew_seconds = simulation.rng.choice((0, -3 * 365 * DAY_SECONDS, 2 * 365 * DAY_SECONDS, 3600))


def advance_time(simulation, machine):
    simulation.now += simulation.rng.choice((1, 4, 8)) * DAY_SECONDS


def _copy_home(machine, target_directory):
    machine.close_store()
    shutil.rmtree(target_directory, ignore_errors=True)
    shutil.copytree(machine.home, target_directory)
    machine.open_store()


def clone_machine(simulation, machine):
    if machine in simulation.machines and len(simulation.machines) < 5:
        clone = simulation.create_machine()
        _copy_home(machine, clone.home)
        clone.open_store()
        simulation.machines.append(clone)


def create_or_restore_backup(simulation, machine):
    if machine.backup_directory is None:
        machine.backup_directory = machine.home.with_suffix(".backup")
        _copy_home(machine, machine.backup_directory)
    elif machine in simulation.machines:
        simulation.remove_machine(machine)
        machine.close_store()
        # Restore the whole home, or only log.db, which leaves index.db and sync.db newer than the log.
        for file in machine.backup_directory.glob(simulation.rng.choice(("*", "*", "log.db"))):
            shutil.copy(file, machine.home)
        machine.open_store()
        simulation.machines.append(machine)


def destroy_machine(simulation, machine):
    if machine in simulation.machines and len(simulation.machines) > 2:
        simulation.remove_machine(machine)
        machine.close_store()


def write_unknown_event(simulation, machine):
    """Write an event of an unknown kind that depends on a memory, as a newer Helix might."""
    for memory in list(machine.store.memories())[:1]:
        [version] = machine.log.get_events([bytes.fromhex(memory.version)])
        canary = simulation.create_canary()
        simulation.canary_owners[canary] = {version.memory}
        with open_event_writer(machine.log) as writer:
            writer.add_event(
                "remark", body=Content(canary), sources=[*version.header.sources, Source(version.memory, version.id)]
            )


FAULTS = {
    clear_faults: 4,
    advance_time: 3,
    create_or_restore_backup: 2.5,
    truncate_file: 2,
    restore_old_file: 2,
    duplicate_file: 1,
    rename_file: 1,
    make_file_unreadable: 1,
    set_clock_skew: 1,
    write_unknown_event: 0.7,
    clone_machine: 0.7,
    unmount_folder: 0.5,
    fill_disk: 0.5,
    clear_folder: 0.5,
    destroy_machine: 0.4,
}
