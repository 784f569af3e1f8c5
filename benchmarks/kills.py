"""A long run of trials that kill real processes at random times: `python -m benchmarks.kills COUNT [SEED]`."""

import sys
from pathlib import Path

from benchmarks.corpus import create_benchmark_directory, print_table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

if __name__ == "__main__":
    from kill_trials import run_kill_trials

    with create_benchmark_directory() as root:
        print_table(["Killed during", "Count"], list(run_kill_trials(root, *map(int, sys.argv[1:])).items()))
