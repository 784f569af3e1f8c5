"""The public classes: `Helix`, `View`, their async forms, and the entry points for adapters."""
