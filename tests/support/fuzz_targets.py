"""Fuzz targets for Helix's parsers. Each accepts arbitrary bytes, and may reject them only with a HelixError.

`python -m benchmarks.fuzz` searches for failing inputs; tests/test_fuzzing.py replays the saved ones.
"""

import io
import json
import zipfile
from contextlib import suppress

from agent_files import ClaudeTranscriptBuilder, build_codex_rollout, read_notes
from fakes import FAKE_MODELS

from helix import Helix, HelixError, Note, Policy
from helix.domain.validation import build_unmasked_content
from helix.events.crdt.merge import StateResolver
from helix.events.crdt.tombstones import find_covering_tombstone, get_tombstone_targets, is_tombstone
from helix.events.crypto.encryption import decrypt_body
from helix.events.event import parse_event
from helix.sync.archive import ArchiveReader, write_archive
from helix.sync.marker import decode_marker, encode_marker
from helix.sync.packs import Frame, decode_pack, encode_pack

FUZZ_TARGET_NAMES = ("packs", "events", "policy", "importers", "queries")
_IMPORT_SUFFIXES = (".jsonl", ".json", ".md", ".zip")
_SEED_POLICY = """profiles = ["gdpr"]
allow = ["kamal"]
[store]
EMAIL = "block"
name = "flag"
[patterns]
EMPLOYEE = 'E-\\d{6}'
[[retention]]
scope = "project:*"
type = "episode"
keep = "30d"
"""


class FuzzTargets:
    """The targets and their seed inputs, sharing one small store in `directory`."""

    def __init__(self, directory):
        self.directory = directory
        self.store = store = Helix.open(directory / "home", models=FAKE_MODELS)
        texts = ["NameA FamilyB set key_1 in src/db.py", "getUserById fails in May 2025", "数据库 café", "ok?"]
        memories = store.remember_many(Note(text, thread="t", speaker="user") for text in texts)
        store.summarize([memories[0].id, memories[1].id])
        store.pin(store.edit(memories[1].id, "getUserById works").id)
        store.erase(store.remember("gone").id)
        store.forget(store.remember("hidden").id, origin="agent")
        self.log = store._storage.log
        self.stored_events = self.log.get_events_after(0, -1)

    def build_seeds(self, name):
        """Return valid inputs for the target `name`."""
        frames = [Frame.from_event(event) for event in self.stored_events]
        archive_buffer, zip_buffer = io.BytesIO(), io.BytesIO()
        write_archive(archive_buffer, self.log.store_id, frames[:3])
        transcript = ClaudeTranscriptBuilder()
        turns = [
            transcript.build_user_record("why?"),
            *transcript.build_tool_records("Bash", {"command": "ls"}, "Error: no", True),
            transcript.build_assistant_record("So."),
        ]
        message = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "hello there"}]}
        node = {"id": "n", "author": {"role": "user"}, "create_time": 1.7e9, "content": {"parts": ["hello"]}}
        json_documents = [
            [{"id": "c", "title": "T", "current_node": "n", "mapping": {"n": {"message": node, "parent": None}}}],
            [{"uuid": "c", "chat_messages": [{"uuid": "m", "sender": "human", "text": "hi", "content": []}]}],
            {"results": [{"id": "1", "memory": "likes tea", "user_id": "u", "created_at": "2025-01-01T00:00:00Z"}]},
        ]
        jsonl_documents = [
            turns,
            build_codex_rollout(("response_item", message), ("event_msg", {"type": "agent_message", "message": "hi"})),
            [{"type": "entity", "name": "A", "entityType": "person", "observations": ["likes tea"]}],
            [{"helix": 1, "id": "0" * 32, "text": "x", "tags": ["a"], "at": "2025-01-01", "ttl": 5, "pinned": True}],
        ]
        with zipfile.ZipFile(zip_buffer, "w") as zip_file:
            zip_file.writestr("conversations.json", json.dumps(json_documents[0]))
        return {
            "packs": [
                encode_pack(self.log.store_id, frames[3:6]),
                archive_buffer.getvalue(),
                encode_marker(self.log.store_id),
            ],
            "events": [event.raw for event in self.stored_events],
            "policy": [_SEED_POLICY.encode()],
            "importers": [
                *(b"\0" + "\n".join(map(json.dumps, records)).encode() for records in jsonl_documents),
                *(b"\1" + json.dumps(document).encode() for document in json_documents),
                b"\2---\ntitle: x\n---\n# One\ntext\n```\n# code\n```\nTwo\n===\n- item\n",
                b"\3" + zip_buffer.getvalue(),
            ],
            "queries": [b'what did NameA say on 3 May 2025? "db" OR user_id* NEAR(a b)', "数据 last week".encode()],
        }[name]

    def run_target(self, name, data):
        """Run the target `name` on `data`."""
        getattr(self, f"check_{name}")(data)

    def check_packs(self, data):
        with suppress(HelixError):
            decode_marker(data)
        with suppress(HelixError):
            list(ArchiveReader(io.BytesIO(data)).iter_packs())
        with suppress(HelixError):
            pack = decode_pack(data)
            if pack.frames:
                reencoded_pack = decode_pack(encode_pack(bytes(16), pack.frames))
                assert {frame.id for frame in reencoded_pack.frames} == {frame.id for frame in pack.frames}

    def check_events(self, data):
        """Check that the merge rules accept any header that a member could sign, alongside valid events."""
        assert decrypt_body("ingest", data, bytes(32)) is None
        with suppress(HelixError):
            event = parse_event(data, bytes(64), b"body")
            ledger = _InMemoryLedger([*self.stored_events, event])
            resolver = StateResolver(ledger)
            find_covering_tombstone(event, ledger.get_targets)
            for memory_id in ledger.events_by_memory.keys() - {b""}:
                resolver.is_outdated(resolver.get_state(memory_id))
                resolver.get_state(memory_id).compute_fingerprint()

    def check_policy(self, data):
        try:
            policy = Policy.parse(data.decode(errors="replace"))
        except HelixError:
            return
        assert Policy.stored(policy.to_toml()) == policy == policy.strictest(policy)

    def check_importers(self, data):
        """Import `data[1:]` as a file whose suffix is selected by the first byte."""
        path = self.directory / f"input{_IMPORT_SUFFIXES[data[0] % 4 if data else 0]}"
        path.write_bytes(data[1:])
        for note in read_notes(path):
            with suppress(HelixError):
                build_unmasked_content(note)

    def check_queries(self, data):
        query = data.decode(errors="surrogateescape")
        for operation in (
            self.store.recall,
            self.store.get,
            lambda text: list(self.store.memories(scope=text, tags=[text])),
        ):
            with suppress(HelixError):
                operation(query)


class _InMemoryLedger:
    """A ledger for the merge rules that treats every event as valid."""

    def __init__(self, events):
        self.events_by_memory = {}
        self._targets_by_memory = {}
        for event in events:
            self.events_by_memory.setdefault(event.memory, []).append(event)
            for memory_id, part in get_tombstone_targets(event) if is_tombstone(event) else ():
                self._targets_by_memory.setdefault(memory_id, {})[part] = event.id

    def get_events(self, memory_id):
        return self.events_by_memory.get(memory_id, [])

    def get_targets(self, memory_id):
        return self._targets_by_memory.get(memory_id, {})

    def is_valid(self, event):
        return True

    def is_readable(self, event):
        return event.body is not None
