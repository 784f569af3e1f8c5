"""One reader module for each agent or file format. A reader yields `ImportItem`s and never opens a store.

To add a reader, create its module here and register it in `helix/importers/formats.py`:

- Agent transcript in JSON Lines: subclass `transcript.Transcript` (see `codex`) and add the class to
  `_TRANSCRIPT_CLASSES`. Add its default location to `survey.find_histories` if `helix import` should discover it.
- Export of independent JSON records: write `read_<format>(record, line, source)` (see `memory_exports`) and add it to
  `_RECORD_READERS`, with the keys that identify such a record.
- Any other file format: add it to `InputFormat`, `_detect_format` and `InputFile._read_items`.

Give each `Note` an `identity` that is the same on every device and in every release: the memory ID derives from it.
Add tests in `tests/helix/importers/sources/` and a row to the format table in `docs/importing.md`.
"""
