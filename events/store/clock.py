"""The steady clock, which measures the undo window and ignores jumps of the system clock.

It follows the system clock, but never goes back and never advances faster than the machine's uptime, which includes
suspension. Only the system clock knows how long a machine was switched off, so that interval is capped. The latest
sample is stored in log.db, where all processes of a home share it.
"""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from helix.events.event import Event
from helix.events.store.log import EventLog

MAX_REBOOT_SECONDS = 24 * 3600
_SAMPLE_INTERVAL_SECONDS = 3600
_SAMPLE_KEY = "clock"
_ARRIVAL_PREFIX = "arrival/"
_TIMED_KINDS = ("forget", "erase")


class _ClockSample(NamedTuple):
    """The three clocks at one instant, in seconds."""

    steady_seconds: float
    system_seconds: float
    uptime_seconds: float


def read_steady_clock(log: EventLog) -> float:
    """Return the steady time in seconds."""
    return _take_sample(log, _load_sample(log)).steady_seconds


def get_steady_arrival(log: EventLog, event: Event) -> float:
    """Return the steady time at which this device first stored a `forget` or `erase` event."""
    return float(log.get_local_value(_ARRIVAL_PREFIX + event.id.hex()) or log.get_arrival_time(event))


def record_arrivals(log: EventLog, events: Iterable[Event]) -> None:
    """Store the steady time as the arrival of the `forget` and `erase` events among `events`, before they are added."""
    sample = _take_sample(log, _load_sample(log))
    _save_sample(log, sample)
    for event in events:
        if event.header.kind in _TIMED_KINDS:
            log.set_local_value(_ARRIVAL_PREFIX + event.id.hex(), sample.steady_seconds)


def is_sample_outdated(log: EventLog) -> bool:
    """Return whether the stored sample is an hour old. The time since a sample is partly lost at a reboot."""
    previous = _load_sample(log)
    return previous is None or read_steady_clock(log) - previous.steady_seconds >= _SAMPLE_INTERVAL_SECONDS


def refresh_sample(log: EventLog) -> None:
    """Store a new sample if the last one is outdated."""
    if is_sample_outdated(log):
        with log.db.write_transaction():
            _save_sample(log, _take_sample(log, _load_sample(log)))


def _take_sample(log: EventLog, previous: _ClockSample | None) -> _ClockSample:
    """Read the clocks, and advance the steady time from the `previous` sample."""
    system_seconds, uptime_seconds = log.environment.clock(), log.environment.uptime()
    if previous is None:
        # Events stored before the first sample have only a system time, which the steady clock must not precede.
        return _ClockSample(max(system_seconds, log.get_last_arrival()), system_seconds, uptime_seconds)
    has_rebooted = uptime_seconds < previous.uptime_seconds
    max_elapsed_seconds = (
        max(uptime_seconds, MAX_REBOOT_SECONDS) if has_rebooted else uptime_seconds - previous.uptime_seconds
    )
    # The system clock bounds the uptime too, which is unrelated if the home has moved to another machine.
    elapsed_seconds = max(0, min(system_seconds - previous.system_seconds, max_elapsed_seconds))
    return _ClockSample(previous.steady_seconds + elapsed_seconds, system_seconds, uptime_seconds)


def _load_sample(log: EventLog) -> _ClockSample | None:
    stored = log.get_local_value(_SAMPLE_KEY)
    return msgspec.msgpack.decode(stored, type=_ClockSample) if stored else None


def _save_sample(log: EventLog, sample: _ClockSample) -> None:
    log.set_local_value(_SAMPLE_KEY, msgspec.msgpack.encode(sample))
