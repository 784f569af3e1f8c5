"""Replays truncated seeds, and the failing inputs saved by benchmarks.fuzz, against each fuzz target."""

from pathlib import Path

import pytest
from fuzz_targets import FUZZ_TARGET_NAMES, FuzzTargets

SAVED_FAILURES_DIRECTORY = Path(__file__).parent / "data" / "fuzz"


@pytest.mark.parametrize("name", FUZZ_TARGET_NAMES)
def test_parser_handles_truncated_seeds_and_saved_failures(name, tmp_path):
    targets = FuzzTargets(tmp_path)
    with targets.store:
        digest = targets.store.digest()
        truncated_seeds = [seed[:end] for seed in targets.build_seeds(name) for end in range(len(seed), -1, -17)]
        saved_failures = [path.read_bytes() for path in SAVED_FAILURES_DIRECTORY.glob(f"{name}-*")]
        for data in truncated_seeds + saved_failures:
            targets.run_target(name, data)
        assert targets.store.digest() == digest
