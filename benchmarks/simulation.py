"""A long run of the sync simulator: `python -m benchmarks.simulation FIRST_SEED COUNT`.

It is faster with an in-memory temporary directory (TMPDIR=/dev/shm on Linux).
"""

import sys
import time
import traceback
from collections import Counter
from pathlib import Path

from benchmarks.corpus import create_benchmark_directory

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))


def main(first_seed: int, seed_count: int) -> int:
    """Run `seed_count` seeds from `first_seed`, print the action counts, and return 1 if any seed fails."""
    from simulator import run_simulation

    failed_seeds, action_counts, start_time = [], Counter[str](), time.process_time()
    for seed in range(first_seed, first_seed + seed_count):
        with create_benchmark_directory() as directory:
            try:
                # A trace line is "MACHINE ACTION" or "MACHINE ACTION (crash)", which is counted as "crash".
                action_counts.update(
                    step.split(" ", 1)[1].split(" (")[-1].rstrip(")") for step in run_simulation(seed, directory)[:-1]
                )
            except Exception:
                failed_seeds.append(seed)
                traceback.print_exc()
    cpu_seconds = time.process_time() - start_time
    print(f"{seed_count:,} seeds in {cpu_seconds:.0f} s of CPU, {len(failed_seeds)} with a violation: {failed_seeds}")
    print(", ".join(f"{name} {count:,}" for name, count in action_counts.most_common()))
    return bool(failed_seeds)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
