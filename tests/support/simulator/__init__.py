"""A deterministic simulator: real stores, logs and sync code, over a fake file-sync service, with fault injection.

`run_simulation(seed, directory)` raises `InvariantViolation` if an invariant fails. A seed reproduces its run, so any
change to the order of `rng` calls, or to the order of `OPERATIONS` and `FAULTS`, changes what every seed tests.
"""

from simulator.invariants import InvariantViolation
from simulator.run import run_simulation

__all__ = ["InvariantViolation", "run_simulation"]
