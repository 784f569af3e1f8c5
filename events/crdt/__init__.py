"""The merge rules: pure functions of a set of events, with no I/O and no clock."""
