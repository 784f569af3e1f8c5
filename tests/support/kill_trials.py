"""Kills worker processes at random and checks the stores that they leave. Run as a script, this module is the worker.

The worker prints a record before each erasure ("erasing") and after each call that returned ("written", "erased").
Every operation acknowledged by such a record must survive the kill.
"""

import os
import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from itertools import count
from pathlib import Path

from helix import Helix, Note
from helix.events.store.database import Database
from helix.events.store.deletion import get_pending_scrub_generation
from helix.events.store.log import RuntimeEnvironment
from helix.models import hub
from helix.storage.home import Home

ACTIVITIES = ("write", "import", "erase", "sync", "rebuild", "convert")


def print_record(*fields):
    """Print `fields` as one line in a single unbuffered write, so that a kill cannot truncate it."""
    os.write(1, (" ".join(fields) + "\n").encode())


def run_worker(root, activity, word_prefix):
    """Run `activity` on the homes under `root` until killed. Each memory has a unique word with `word_prefix`."""
    if activity == "convert":
        import helix.models.convert  # noqa: F401  (import first, so that the kill interrupts the conversion)

        print_record("ready")
        hub.fetch_model(hub.EMBEDDER)
        return time.sleep(60)
    a, b = Helix.open(root / "a"), Helix.open(root / "b")
    a.recall("warm up")
    print_record("ready")
    for step in count():
        store = (a, b)[activity == "sync" and step % 2]
        words = [f"{word_prefix}s{step}n{index}q" for index in range(1 if activity == "write" else 3)]
        if activity == "import":
            path = root / "notes" / f"{words[0]}.md"
            path.write_text("".join(f"# on {word}\nthe job {word} is done\n" for word in words))
            store.import_files(path.parent)
            id_word_pairs = [(memory.id, word) for word in words for memory in store.recall(word, k=1)]
        else:
            memories = store.remember_many(Note(f"the job {word} is done") for word in words)
            id_word_pairs = [(memory.id, word) for memory, word in zip(memories, words, strict=True)]
        for pair in id_word_pairs:
            print_record("written", *pair)
        if activity in ("erase", "sync"):
            store.summarize(memory_id for memory_id, _ in id_word_pairs)
            memory_id, word = id_word_pairs[0]
            print_record("erasing", memory_id, word)
            store.erase(memory_id)
            print_record("erased", memory_id, word)
        if activity == "sync":
            store.sync()
        if activity == "rebuild":
            store.rebuild()
    return None


def serialize_databases(*databases):
    return b"".join(database.connection.serialize("main") for database in databases)


def check_no_early_receipt(home, words_by_id):
    """Assert that the word of each erasure with a receipt is scrubbed, and return whether a scrub is pending.

    The databases are opened directly, because `Helix.open` would finish the interrupted maintenance.
    """
    log = Home(home).open_log(RuntimeEnvironment())
    with closing(log.db), closing(Database(home / "index.db", log.keys.derive_key("index"), durable=False)) as index:
        confirmed_ids = [
            memory_id.hex()
            for tombstone in log.get_events_by_kind("erase")
            if log.keys.id in log.get_confirming_devices(tombstone.id)
            for memory_id in tombstone.header.memories
        ]
        erased_words = [words_by_id[memory_id] for memory_id in confirmed_ids if memory_id in words_by_id]
        with log.db.read_transaction(), index.read_transaction():
            pages = serialize_databases(log.db, index)
        assert not [word for word in erased_words if word.encode() in pages], "a receipt was signed before the scrub"
        return get_pending_scrub_generation(log) is not None


def get_file_sizes(directory):
    return {path.name: path.stat().st_size for path in directory.iterdir()}


class DevicePair:
    """Two linked devices under `root`, and the records that their workers printed."""

    def __init__(self, root):
        self.root = root
        self.records = {"written": {}, "erasing": {}, "erased": {}}  # record type -> memory id -> word
        (root / "notes").mkdir(parents=True)
        with Helix.open(root / "a") as a:
            a.remember("the first memory")
            a.link(root / "folder")
            Helix.join(root / "b", root / "folder", a.recovery_key()).close()

    def run_trial(self, activity, rng):
        """Start a worker for `activity`, kill it and check the result. Return whether it left a scrub pending."""
        model_cache = self.root / "models"
        environment = os.environ | ({"HELIX_MODELS": str(model_cache)} if activity == "convert" else {})
        command = [sys.executable, __file__, self.root, activity, f"k{rng.getrandbits(32):x}"]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment, text=True
        ) as worker:
            first_line = worker.stdout.readline()
            # Waiting for a number of records, not for a duration, spreads the kills evenly at any machine speed.
            lines = [] if activity == "convert" else [worker.stdout.readline() for _ in range(rng.randrange(7))]
            time.sleep(rng.uniform(0, 0.8 if activity == "convert" else rng.choice((0.01, 0.05))))
            was_running = worker.poll() is None
            worker.kill()
            lines += worker.stdout.readlines()
            stderr = worker.stderr.read()
        assert (first_line, was_running) == ("ready\n", True), stderr
        if activity == "convert":
            self._check_model_cache(model_cache)
            return False
        for record_type, memory_id, word in map(str.split, lines):
            self.records[record_type][memory_id] = word
        pending_scrubs = [check_no_early_receipt(self.root / name, self.records["erasing"]) for name in "ab"]
        self._check_acknowledged_operations()
        return any(pending_scrubs)

    def _check_model_cache(self, model_cache):
        """Assert that the model's directory is complete or absent.

        Temporary files of the killed conversion stay in `model_cache`, so that the next trial must tolerate them.
        """
        if (model_directory := model_cache / hub.EMBEDDER.directory.name).exists():
            assert get_file_sizes(model_directory) == get_file_sizes(hub.EMBEDDER.directory)
            shutil.rmtree(model_directory)

    def _check_acknowledged_operations(self):
        """Assert that both devices recover and converge, with every acknowledged write and erasure applied."""
        written, erasing, erased = (self.records[record_type] for record_type in ("written", "erasing", "erased"))
        with Helix.open(self.root / "a") as a, Helix.open(self.root / "b") as b:
            for store in (a, b):
                assert store.verify().ok
                assert not next(member for member in store.devices() if member.this).pending_erasures
            for store in (a, b, a):
                store.sync()
            assert a.digest() == b.digest()
            assert not a.status().forks
            for store in (a, b):
                texts = {memory.id: memory.text for memory in store.memories()}
                assert all(
                    word in texts.get(memory_id, "") for memory_id, word in written.items() if memory_id not in erasing
                )
                with store._storage.read_transaction():
                    pages = serialize_databases(store._storage.log.db, store._storage.index.db)
                erased_words = [
                    word for memory_id, word in erasing.items() if memory_id in erased or memory_id not in texts
                ]
                assert not [word for word in erased_words if word.encode() in pages]


def run_kill_trials(root, trial_count, seed=0, activities=ACTIVITIES):
    """Run `trial_count` trials. Return the count per activity and, as "in mid-erasure", those with a scrub pending."""
    rng, counts = random.Random(seed), Counter()
    for trial_index in range(trial_count):
        if trial_index % 12 == 0:
            devices = DevicePair(root / str(trial_index))
        activity = activities[trial_index % len(activities)]
        counts.update({activity: 1, "in mid-erasure": devices.run_trial(activity, rng)})
    return counts


if __name__ == "__main__":
    run_worker(Path(sys.argv[1]), *sys.argv[2:])
