"""The state of a simulation: its machines, and the acknowledged writes that the invariants are checked against."""

import random
import re
import threading
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from fakes import FAKE_MODELS

from helix import Helix
from helix.events.store.log import RuntimeEnvironment
from simulator.cloud import Cloud, ReplicaFolder

DAY_SECONDS = 24 * 3600
# A canary is a unique word in a memory's text. Searching for it shows where that text still exists.
CANARY_PATTERN = re.compile(r"w\d{4}x")


class SimulatedCrash(BaseException):
    """The simulated process is killed at this point."""


@dataclass
class AcknowledgedWrite:
    """A version that a call returned. `must_survive` is true until every home that could decrypt it is lost."""

    memory_id: bytes
    version_id: bytes
    canary: str
    revoked_device_ids: set  # the revocations that its author knew of
    must_survive: bool = True


class Machine:
    """One home with its own clock, random source, and replica of each cloud."""

    def __init__(self, simulation, name):
        self.simulation, self.name = simulation, name
        self.home = simulation.directory / name
        self.clock_skew_seconds = 0.0
        self.environment = RuntimeEnvironment(
            self._get_time, random.Random(simulation.rng.random()).randbytes, uptime=lambda: simulation.now
        )
        self.replicas = [ReplicaFolder(cloud, simulation.check_crash_point) for cloud in simulation.clouds]
        self.store = self.backup_directory = None

    def _get_time(self):
        return self.simulation.now + self.clock_skew_seconds

    def open_store(self):
        self.store = Helix.open(self.home, environment=self.environment, models=FAKE_MODELS, folders=self.replicas)

    def close_store(self):
        self.store.close()

    @property
    def log(self):
        return self.store._storage.log

    @property
    def device_id(self):
        return self.log.keys.id


@dataclass
class Simulation:
    """All state of one run. Every random choice derives from `rng`."""

    directory: Path
    rng: random.Random
    now: float = 1_780_000_000.0
    clouds: list = field(default_factory=list)
    machines: list = field(default_factory=list)  # neither lost nor revoked
    revoked_machines: list = field(default_factory=list)  # these may keep running
    writes: list = field(default_factory=list)
    canary_owners: dict = field(default_factory=dict)  # canary -> ids of the memories whose erasure must remove it
    trace: list = field(default_factory=list)
    counter: count = field(default_factory=count)
    recovery_key: str = ""
    crash_countdown: int | None = None  # commits and folder accesses until the running process crashes

    def __post_init__(self):
        self.clouds = [Cloud(f"sim://{name}", self.rng) for name in ("main", "spare")[: self.rng.choice((1, 1, 1, 2))]]

    def check_crash_point(self):
        """Decrement `crash_countdown` if it is set, and raise `SimulatedCrash` once it has run out."""
        if self.crash_countdown is not None and threading.current_thread() is threading.main_thread():
            self.crash_countdown -= 1
            if self.crash_countdown < 0:
                raise SimulatedCrash

    def create_machine(self):
        return Machine(self, f"machine{next(self.counter)}")

    def create_canary(self):
        return f"w{next(self.counter):04}x"

    def record_write(self, machine, memory, canary, source_ids=()):
        """Record that `machine` stored `canary` in `memory`. Erasing it or any of `source_ids` must remove `canary`."""
        memory_id = bytes.fromhex(memory.id)
        self.canary_owners.setdefault(canary, set()).update((memory_id, *source_ids))
        if canary in memory.text:
            revoked_ids = set(machine.log.members.revoked)
            self.writes.append(
                AcknowledgedWrite(
                    memory_id, bytes.fromhex(memory.version), canary, revoked_ids, machine in self.machines
                )
            )

    def remove_machine(self, machine):
        """Treat `machine`'s home as lost. A write that no remaining home can decrypt need no longer survive."""
        self.machines.remove(machine)
        for write in self.writes:
            write.must_survive = write.must_survive and any(
                other.log.decrypt_body(event)
                for other in self.machines
                for event in other.log.get_events([write.version_id])
            )
