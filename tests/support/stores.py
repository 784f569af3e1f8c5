"""Helpers that open stores, generate sensitive test values and run the CLI."""

import os
import random
import string
import subprocess
import sys

from fakes import FAKE_MODELS

from helix import Helix
from helix.events.store.log import RuntimeEnvironment

DAY_SECONDS = 24 * 3600


class FakeClock:
    """A clock that advances by one millisecond on each call, and by days on `advance`."""

    def __init__(self, now=1_780_000_000.0):
        self.now = now

    def __call__(self):
        self.now += 0.001
        return self.now

    def advance(self, days):
        self.now += days * DAY_SECONDS


def open_store(home, clock=None):
    return Helix.open(home, environment=RuntimeEnvironment(clock, uptime=clock) if clock else None)


def generate_api_key(seed=None):
    """Return a token in GitHub's format. It is generated so that the repository contains no token literal."""
    return "ghp" + "_" + "".join(random.Random(seed).choices(string.ascii_letters + string.digits, k=36))


def generate_card_number(seed=None):
    """Return a 16-digit Visa number with a valid Luhn check digit."""
    digits = [4, *random.Random(seed).choices(range(10), k=14)]
    luhn_sum = sum(sum(divmod(digit * (2 - index % 2), 10)) for index, digit in enumerate(digits))
    return "".join(map(str, [*digits, -luhn_sum % 10]))


def run_helix(*arguments, input=None, check=True, **environment):
    """Run the CLI in a subprocess with extra `environment` variables. With `check`, assert that it exits with 0."""
    result = subprocess.run(
        [sys.executable, "-m", "helix", *map(str, arguments)],
        input=input or "",
        capture_output=True,
        encoding="utf-8",
        env={**os.environ, **environment},
        check=False,
    )
    assert not check or result.returncode == 0, result.stderr
    return result


def open_fake_store(home, clock=None):
    """Open a store whose fake detector misses real names and secrets, like an older Helix with weaker detectors."""
    return Helix.open(home, environment=RuntimeEnvironment(clock, uptime=clock) if clock else None, models=FAKE_MODELS)


def dump_decrypted_pages(store):
    """Return the decrypted pages of log.db and index.db as lowercase bytes."""
    storage = store._storage
    with storage.read_transaction():
        return b"".join(db.connection.serialize("main") for db in (storage.log.db, storage.index.db)).lower()
