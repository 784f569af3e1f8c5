"""The event format, its keys and merge rules, and the log. It installs as `helix.events`.

To add an event kind:

1. In `event.py`, add its public part to `_PUBLIC_TYPES_BY_KIND` and the kind to the sets below that table. Add any
   encrypted body to `BODY_TYPES_BY_KIND` in `bodies.py`.
2. Write its merge rule in `crdt/`, as a pure function. Set the flag `MUST_UNDERSTAND` if older releases must stop
   rather than ignore it.
3. Append it from an operation in `helix/operations/`. If it changes a memory's state, copy it in
   `helix/replication/migration.py` and `adoption.py`, or a join or an adoption will drop it.
"""
