"""The simulator on 200 seeds, and mutation tests of its invariants. `benchmarks.simulation` runs more seeds."""

import os
import subprocess
import sys
from itertools import islice

import pytest
from simulator import InvariantViolation, run_simulation

from helix.events.crdt import merge, tombstones
from helix.events.crypto import content_keys
from helix.events.store import append, log
from helix.maintenance import tasks
from helix.sync import push
from helix.sync.state import FolderState

SEED_COUNT = 200


@pytest.mark.parametrize("first_seed", range(0, SEED_COUNT, 20))
def test_invariants_pass_for_all_seeds(first_seed, tmp_path):
    for seed in range(first_seed, first_seed + 20):
        (directory := tmp_path / str(seed)).mkdir()
        run_simulation(seed, directory)


@pytest.mark.parametrize("seed", [2, 7, 8])
def test_seed_is_reproducible_across_processes(tmp_path, seed):
    script = f"import pathlib, sys, simulator; print(simulator.run_simulation({seed}, pathlib.Path(sys.argv[1])))"
    results = []
    for hash_seed in "12":
        (directory := tmp_path / hash_seed).mkdir()
        environment = {**os.environ, "PYTHONHASHSEED": hash_seed, "PYTHONPATH": os.pathsep.join(sys.path)}
        results.append(
            subprocess.run([sys.executable, "-c", script, directory], env=environment, capture_output=True, check=True)
        )
    assert results[0].stdout == results[1].stdout != b""


def _get_dependencies_without_sources(event, original=tombstones.get_body_dependencies):
    return islice(original(event), len(event.header.memories) + 2)


def _find_oldest_key_id(keys, members):
    return next((key for key in keys.grants if keys.get_key(key)), None)


def _resolve_by_arrival_order(resolver, memory_id, original=merge.StateResolver._resolve_state):
    state = original(resolver, memory_id)
    if state.concurrent_versions:
        arrival_order = [event.id for event in resolver.ledger.get_events(memory_id)]
        *state.concurrent_versions, state.visible_version = sorted(
            [*state.concurrent_versions, state.visible_version],
            key=lambda version: arrival_order.index(version.event.id),
        )
    return state


# Description -> (target, attribute name, replacement, pattern of the expected violation).
INJECTED_BUGS = {
    "erasure does not cascade to summaries": (
        tombstones,
        "get_body_dependencies",
        _get_dependencies_without_sources,
        "an erased body remains",
    ),
    "a body that arrives after its tombstone is stored": (
        append,
        "find_covering_tombstone",
        lambda *_: None,
        "an erased body remains|does not converge",
    ),
    "packs are never scrubbed": (push, "apply_to_files", lambda *_: [], "an erased body remains|does not converge"),
    "a deleted pack is not republished": (
        FolderState,
        "get_dirty_positions",
        lambda _: set(),
        "different events|lost|erased body",
    ),
    "the content key is not rotated after a revocation": (
        content_keys.ContentKeys,
        "find_encryption_key_id",
        _find_oldest_key_id,
        "revoked device decrypts",
    ),
    "arrival order selects the visible version": (
        merge.StateResolver,
        "_resolve_state",
        _resolve_by_arrival_order,
        "different digests|does not converge",
    ),
    "summaries are not recomputed": (tasks, "recompute_summaries", lambda _: [], "a summary"),
    "the index ignores dependent memories": (
        log.EventLog,
        "get_dependent_memories",
        lambda *_: set(),
        "a descendant|different digests|a summary with visible sources",
    ),
}


@pytest.mark.parametrize("bug", INJECTED_BUGS)
def test_injected_bug_violates_invariant(bug, tmp_path, monkeypatch):
    target, attribute_name, replacement, expected_message = INJECTED_BUGS[bug]
    monkeypatch.setattr(target, attribute_name, replacement)
    with pytest.raises(InvariantViolation, match=expected_message):
        for seed in range(40):
            (directory := tmp_path / str(seed)).mkdir()
            run_simulation(seed, directory)
