"""The undo window lasts seven days of real time, and history is in causal order, regardless of the system clock."""

from contextlib import contextmanager

import pytest
from fakes import FAKE_MODELS
from stores import DAY_SECONDS

from helix import Helix, NotFound
from helix.events.store.log import RuntimeEnvironment, read_uptime


class Machine:
    """A machine whose system clock is wrong by `offset` seconds."""

    def __init__(self, home):
        self.home, self.now, self.uptime, self.offset = home, 1_780_000_000.0, 600.0, 0

    def advance_days(self, days):
        self.now += days * DAY_SECONDS
        self.uptime += days * DAY_SECONDS

    def simulate_reboot(self, days_off):
        self.now += days_off * DAY_SECONDS
        self.uptime = 60.0

    @contextmanager
    def open_store(self):
        self.advance_days(1 / DAY_SECONDS)
        environment = RuntimeEnvironment(lambda: self.now + self.offset, uptime=lambda: self.uptime)
        with Helix.open(self.home, environment=environment, models=FAKE_MODELS) as store:
            yield store

    def forget_new_memory(self):
        with self.open_store() as store:
            return store.forget(store.remember("keep me").id)[0]

    def count_restorable(self):
        with self.open_store() as store:
            store.remember("any write", thread="log")
            return len(store.forgotten())


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path / "home")


@pytest.mark.parametrize("days_before", [-9000, -30, 0, 30])
@pytest.mark.parametrize("days_after", [-30, 0, 30, 9000])
def test_clock_jump_does_not_change_undo_window(machine, days_before, days_after):
    machine.offset = days_before * DAY_SECONDS
    memory_id = machine.forget_new_memory()
    machine.offset = days_after * DAY_SECONDS
    assert machine.count_restorable() == 1
    machine.advance_days(6.9)
    assert machine.count_restorable() == 1
    machine.advance_days(0.2)
    assert machine.count_restorable() == 0
    with machine.open_store() as store, pytest.raises(NotFound):
        store.restore(memory_id)


def test_forget_under_slow_clock_can_be_restored(machine):
    with machine.open_store() as store:
        memory = store.remember("keep me")
    machine.offset = -30 * DAY_SECONDS
    with machine.open_store() as store:
        store.forget(memory.id)
    machine.offset = 0
    with machine.open_store() as store:
        store.remember("any write, seconds later")
        assert store.restore(memory.id).text == "keep me"


def test_nightly_shutdowns_count_toward_undo_window(machine):
    machine.forget_new_memory()
    counts = []
    for _ in range(8):
        machine.advance_days(0.3)
        machine.count_restorable()
        machine.simulate_reboot(days_off=0.65)
        counts.append(machine.count_restorable())
    assert counts == [1] * 7 + [0]


def test_clock_jump_across_reboot_counts_as_one_day_at_most(machine):
    machine.forget_new_memory()
    machine.simulate_reboot(days_off=0)
    machine.offset = 365 * DAY_SECONDS
    assert machine.count_restorable() == 1
    machine.advance_days(5.9)
    assert machine.count_restorable() == 1


def test_uptime_of_another_machine_does_not_end_undo_window(machine):
    machine.forget_new_memory()
    machine.uptime += 200 * DAY_SECONDS
    assert machine.count_restorable() == 1


def test_default_environment_uses_real_uptime(tmp_path, monkeypatch):
    with Helix.open(tmp_path, models=FAKE_MODELS) as store:
        [memory_id] = store.forget(store.remember("keep me").id)
        uptime = read_uptime()
        monkeypatch.setattr("time.time", lambda: 4_000_000_000.0)
        store.remember("any write")
        assert store.restore(memory_id).text == "keep me"
        assert 0 < read_uptime() - uptime < DAY_SECONDS


def test_history_is_in_causal_order(machine):
    with machine.open_store() as store:
        memory = store.remember("0")
    for index, offset in enumerate([3600, 0, -DAY_SECONDS, DAY_SECONDS, -3600], 1):
        machine.offset = offset
        with machine.open_store() as store:
            store.edit(memory.id, str(index))
    machine.offset = -9 * DAY_SECONDS
    with machine.open_store() as store:
        store.forget(memory.id)
        store.restore(memory.id)
        history = store.history(memory.id)
    assert [version.text for version in history] == ["0", "1", "2", "3", "4", "5", "5"]
    assert history[-1].status == "active"
