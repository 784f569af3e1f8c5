"""An independent verifier written from docs/format.md alone. Section numbers refer to that page.

It shares no code with Helix, and uses other implementations of MessagePack and Ed25519 verification. It stops reading a
pack at the first corrupt frame.
"""

import base64
import json
import re
import zlib
from collections import Counter, namedtuple
from hashlib import blake2b, sha256

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from nacl import bindings

PACK_MAGIC, DNA_MAGIC, END_MAGIC = (
    bytes.fromhex(magic) for magic in ("89484C5850414B0A", "89484C58444E410A", "89484C58454E440A")
)
Event = namedtuple(
    "Event", "id format store author prev seq time kind flags memories replaces sources key body_hash public"
)
Result = namedtuple("Result", "faults notices digest")
WHOLE = ("whole",)


def unpack_value(data, offset=0):
    """Decode the MessagePack value at `offset`, and return it with the offset after it."""

    def read_bytes(start, size):
        if start + size > len(data):
            raise ValueError("truncated MessagePack value")
        return data[start : start + size], start + size

    def read_integer(size, signed=False):
        digits, end = read_bytes(offset + 1, size)
        return int.from_bytes(digits, signed=signed), end

    tag = read_bytes(offset, 1)[0][0]
    if tag < 0x80 or tag >= 0xE0:
        return tag - 256 * (tag >= 0xE0), offset + 1
    if tag in (0xC0, 0xC2, 0xC3):
        return {0xC0: None, 0xC2: False, 0xC3: True}[tag], offset + 1
    if 0xCC <= tag <= 0xD3:
        return read_integer(1 << (tag & 3), signed=tag >= 0xD0)
    if tag in (0xCA, 0xCB):
        return 0.0, read_bytes(offset + 1, 4 << (tag & 1))[1]  # no rule depends on a float's value
    if 0xC7 <= tag <= 0xC9 or 0xD4 <= tag <= 0xD8:
        size, start = read_integer(1 << (tag - 0xC7)) if tag <= 0xC9 else (1 << (tag - 0xD4), offset + 1)
        return object(), read_bytes(start, size + 1)[1]
    length_sizes = {0xC4: 1, 0xC5: 2, 0xC6: 4, 0xD9: 1, 0xDA: 2, 0xDB: 4, 0xDC: 2, 0xDD: 4, 0xDE: 2, 0xDF: 4}
    if tag == 0xC1:
        raise ValueError("reserved MessagePack tag 0xC1")
    size, offset = (
        read_integer(length_sizes[tag]) if tag in length_sizes else (tag & (0x1F if tag >= 0xA0 else 0x0F), offset + 1)
    )
    if 0xC4 <= tag <= 0xC6:
        return read_bytes(offset, size)
    if 0xA0 <= tag <= 0xBF or 0xD9 <= tag <= 0xDB:
        text, offset = read_bytes(offset, size)
        return text.decode(), offset
    is_map, items = tag < 0x90 or tag >= 0xDE, []
    for _ in range(size * (2 if is_map else 1)):
        item, offset = unpack_value(data, offset)
        items.append(item)
    return (dict(zip(items[::2], items[1::2], strict=True)) if is_map else items), offset


# Section 1: each type is a predicate on a value.
def require_type(expected_type, predicate=lambda value: True):
    return lambda value: type(value) is expected_type and predicate(value)


def allow_none(predicate):
    return lambda value: value is None or predicate(value)


def require_array(predicate):
    return require_type(list, lambda values: all(map(predicate, values)))


def require_record(*predicates):
    return require_type(
        list,
        lambda values: (
            len(values) >= len(predicates)
            and all(predicate(value) for predicate, value in zip(predicates, values, strict=False))
        ),
    )


BIN, BOOL, NAME = require_type(bytes), require_type(bool), require_type(str, lambda text: len(text) <= 32)
BIN16, BIN32 = require_type(bytes, lambda value: len(value) == 16), require_type(bytes, lambda value: len(value) == 32)
COUNT = require_type(int, lambda value: 0 <= value <= 2**62)
SOURCE = require_type(
    list,
    lambda source: require_record(require_type(bytes, lambda memory: len(memory) <= 16), BIN32, allow_none(BIN32))(
        [*source, None]
    ),
)
TIME = require_type(int, lambda value: 0 <= value < 253_402_300_800 * 10**6)
HEADER = require_record(
    require_type(int), BIN16, BIN32, allow_none(BIN32), COUNT, TIME, NAME, COUNT, require_array(BIN16),
    require_array(BIN32), require_array(SOURCE), allow_none(BIN16), allow_none(BIN32), lambda public: True,
)  # fmt: skip
WRAP = require_type(list, lambda pair: len(pair) == 2 and require_record(BIN32, BIN)(pair))
COUNTS = require_type(dict, lambda counts: all(map(require_type(str), counts)) and all(map(COUNT, counts.values())))
# Section 3: what each kind requires (m: one memory, k: a key, s: a source), its public part, and the defaults.
KINDS = {
    "genesis": ("", {"box": BIN32, "hashing_key": BIN}, {}),
    "enrol": ("", {"device": BIN32, "box": BIN32, "hashing_key": BIN}, {}),
    "revoke": ("", {"device": BIN32, "heads": require_array(BIN32)}, {}),
    "key": ("", {"id": BIN16, "wraps": require_array(WRAP), "revocations": require_array(BIN32), "minted": BOOL}, {}),
    "policy": ("k", None, {}),
    "ingest": ("mk", None, {}),
    "derive": (
        "mks",
        {"method": NAME, "asked": require_array(BIN16), "after": require_array(BIN32), "marks": require_array(BIN16)},
        {"after": [], "marks": []},
    ),
    "redact": ("mks", {"counts": COUNTS}, {"counts": {}}),
    "review": ("ms", {"approved": BOOL}, {}),
    "pin": ("m", {"pinned": BOOL}, {}),
    "forget": ("m", {"retention": BOOL, "tombstone": allow_none(BIN32)}, {"retention": False, "tombstone": None}),
    "erase": ("", {"versions": require_array(SOURCE)}, {"versions": []}),
    "receipt": ("", {"tombstones": require_array(BIN32)}, {}),
    "reveal": ("m", None, {}),
}


def as_sources(sources):
    return [(*source, None)[:3] for source in sources]


def parse_header(header):
    """Parse `header` into an `Event`, or return None if it is malformed (section 2)."""
    try:
        fields, end = unpack_value(header)
    except ValueError, TypeError, RecursionError:
        return None
    if end != len(header) or not HEADER(fields):
        return None
    event = Event(sha256(header).digest(), *fields[:14])
    requirements, schema, defaults = KINDS.get(event.kind, ("", None, {}))
    if schema and type(event.public) is not dict:
        return None
    public = {name: (defaults | event.public).get(name, ...) for name in schema or {}}
    satisfied = {"m": len(event.memories) == 1, "k": event.key is not None, "s": bool(event.sources)}
    is_valid = event.format == 1 and (event.prev is None) == (event.seq == 0)
    is_valid = (
        is_valid
        and (event.key is None) == (event.body_hash is None)
        and all(satisfied[requirement] for requirement in requirements)
    )
    if is_valid and all(schema[name](value) for name, value in public.items()):
        return event._replace(sources=as_sources(event.sources), public=public)
    return None


def is_signed_by(key, message, signature):
    try:
        Ed25519PublicKey.from_public_bytes(key).verify(signature, message)
    except InvalidSignature:
        return False
    return True


def has_valid_crc(data):
    return len(data) > 4 and zlib.crc32(data[:-4]).to_bytes(4) == data[-4:]


def read_format_version(data, magic):
    return int.from_bytes(data[8:12]) if data[:8] == magic and len(data) >= 16 and has_valid_crc(data[:16]) else None


def read_pack_store_id(data):
    return (
        data[16:32]
        if read_format_version(data, PACK_MAGIC) == 1 and len(data) >= 60 and has_valid_crc(data[16:60])
        else None
    )


def read_pack(data, faults):
    """Return (id, signature, header, body) for each frame of the pack `data` (section 8)."""
    frames, offset = [], 60
    while has_valid_crc(data[offset : offset + 48]) and data[offset : offset + 4] == b"\x89EVT":
        body_offset = offset + 112 + int.from_bytes(data[offset + 36 : offset + 40])
        end = body_offset + int.from_bytes(data[offset + 40 : offset + 44])
        if body_offset <= len(data):
            body = data[body_offset:end] if end <= len(data) else b""
            frames.append(
                (
                    data[offset + 4 : offset + 36],
                    data[offset + 48 : offset + 112],
                    data[offset + 112 : body_offset],
                    body,
                )
            )
        offset = end
    ids = [frame[0] for frame in frames]
    expected_summary = sha256(b"".join(ids)).digest()[:16] + len(ids).to_bytes(4) + offset.to_bytes(4)
    if (
        not read_pack_store_id(data)
        or not ids
        or ids != sorted(set(ids))
        or offset != len(data)
        or data[32:56] != expected_summary
    ):
        faults.add("damaged")
    return frames


def read_folder(files, faults, notices):
    store_id = bytes.fromhex(json.loads(files["helix-folder.json"])["store"])
    frames, temporary_frames = [], []
    for name, data in files.items():
        has_pack_name = re.match(r"[0-9a-f]{32}.*\.pack", name)
        if (read_format_version(data, PACK_MAGIC) or 0) > 1:
            faults.add("newer-format")
        elif read_pack_store_id(data) == store_id or (read_pack_store_id(data) is None and has_pack_name):
            if name.endswith(".tmp"):
                temporary_frames += read_pack(data, set())
            else:
                frames += read_pack(data, faults)
        elif name != "helix-folder.json" and not name.startswith("."):
            notices.add("not-checked")
    return store_id, frames, temporary_frames


def read_dna(data, faults):
    assert read_format_version(data, DNA_MAGIC) == 1 and has_valid_crc(data[16:36])
    store_id, frames, offset = data[16:32], [], 36
    while (
        read_pack_store_id(data[offset:]) == store_id and (size := int.from_bytes(data[offset + 52 : offset + 56])) > 60
    ):
        frames += read_pack(data[offset : offset + size], faults)
        offset += size
    if data[offset:] != END_MAGIC + sha256(data[:offset]).digest():
        faults.add("damaged")
    return store_id, frames, []


def get_memory_id(event):
    return event.memories[0] if event.memories and event.kind != "erase" else b""


def is_remask(event):
    return event.kind == "redact" and bool(event.replaces)


class Store:
    """The merge rules of section 6. `readable_ids` are the ids of the events whose body is readable."""

    def __init__(self, events_by_id, readable_ids):
        self.events_by_id, self.readable_ids, self.states = events_by_id, readable_ids, {}
        self.sorted_events = sorted(events_by_id.values(), key=lambda event: (event.time, event.id))
        cut_off_ids = set()
        for revoke in (event for event in self.sorted_events if event.kind == "revoke"):
            chain = {event.id: event.prev for event in self.sorted_events if event.author == revoke.public["device"]}
            for event_id in revoke.public["heads"]:
                while event_id in chain:
                    event_id = chain.pop(event_id)
            cut_off_ids |= set(chain)
        confirmed_ids = {
            tombstone_id
            for event in self.sorted_events
            if event.kind == "receipt" and event.id not in cut_off_ids
            for tombstone_id in event.public["tombstones"]
        }
        self.valid_ids = {
            event.id
            for event in self.sorted_events
            if event.id not in cut_off_ids
            or (event.id in confirmed_ids and (event.kind == "erase" or is_remask(event)))
        }
        self.tombstone_targets = set()
        for event in map(events_by_id.get, self.valid_ids):
            if event.kind == "erase":
                self.tombstone_targets |= {(memory, WHOLE) for memory in event.memories}
                self.tombstone_targets |= {(source[0], ("version", source[1])) for source in event.public["versions"]}
            elif is_remask(event) and event.id in readable_ids:
                self.tombstone_targets |= {(get_memory_id(event), ("body", replaced)) for replaced in event.replaces}

    def is_erased(self, event):
        dependencies = {(memory, WHOLE) for memory in event.memories if event.kind != "erase"}
        dependencies |= {(get_memory_id(event), ("version", event.id)), (get_memory_id(event), ("body", event.id))}
        for memory, version, remask in event.sources:
            dependencies |= {(memory, WHOLE), (memory, ("version", version))}
            if not (is_remask(event) and memory == get_memory_id(event)):
                dependencies.add((memory, ("body", remask or version)))
        return bool(dependencies & self.tombstone_targets)

    def get_memory_events(self, memory):
        return {event.id: event for event in self.sorted_events if get_memory_id(event) == memory}

    def get_visible_source(self, memory):
        """Return the (memory, version, re-mask) source of the visible version, or [] if none is visible."""
        live_heads = self.get_state(memory)[2]
        return live_heads and (
            memory,
            live_heads[-1][0],
            None if live_heads[-1][1] == live_heads[-1][0] else live_heads[-1][1],
        )

    def get_state(self, memory):
        """Return (status, pinned, [(version id, current body event id) for each live head]) (section 6.3)."""
        if memory not in self.states:
            self.states[memory] = "waiting", False, []
            self.states[memory] = (
                ("erased", False, []) if (memory, WHOLE) in self.tombstone_targets else self._resolve_state(memory)
            )
        return self.states[memory]

    def _resolve_state(self, memory):
        events = self.get_memory_events(memory)
        valid = [event for event in events.values() if event.id in self.valid_ids]
        reviews = [(event.sources[0][1], event.public["approved"]) for event in valid if event.kind == "review"]
        rejected = {event_id for event_id, approved in reviews if not approved}
        versions = [event for event in events.values() if event.kind in ("ingest", "derive")]
        status, body_event_ids, effective_versions = {}, {}, []
        for version in versions:
            is_effective = (
                version.id in self.valid_ids
                and version.id not in rejected
                and ((version.id, True) in reviews or not version.flags & 2)
            )
            unerased_bodies = [
                body
                for body in (
                    version,
                    *(event for event in valid if is_remask(event) and event.sources[0][1] == version.id),
                )
                if not self.is_erased(body)
            ]
            body_event_ids[version.id] = [body.id for body in unerased_bodies if body.id in self.readable_ids]
            has_missing_source = any(
                event_id and event_id not in self.get_memory_events(source[0])
                for source in version.sources
                for event_id in source[1:]
            )
            status[version.id] = select_first(
                ("erased", not unerased_bodies),
                ("cut off", version.id not in self.valid_ids),
                ("rejected", version.id in rejected),
                ("waiting", has_missing_source or not body_event_ids[version.id]),
                ("active", is_effective),
                ("quarantined", True),
            )
            effective_versions += [version] * (is_effective and status[version.id] in ("active", "erased"))

        def get_ancestors(event):
            return set(event.replaces).union(
                *(get_ancestors(events[event_id]) for event_id in event.replaces if event_id in events)
            )

        initial_ids, hidden_by_forget = {version.id for version in versions if not version.replaces}, {}
        forgets = [event for event in valid if event.kind == "forget" and event.id not in rejected]
        for forget in forgets:
            covered_ids = get_ancestors(forget) | initial_ids
            uncovered_ids = {
                version.id for version in versions if version.id not in covered_ids and not version.flags & 4
            }
            hidden_by_forget[forget.id] = covered_ids | {
                version.id for version in versions if version.flags & 4 and not uncovered_ids & get_ancestors(version)
            }
        hidden, replaced = set().union(*hidden_by_forget.values()), set()
        if len(versions) > 1 or forgets:
            replaced = hidden.union(
                *map(get_ancestors, effective_versions + forgets),
                initial_ids if any(version.replaces for version in effective_versions) else (),
            )
        forgotten_ids = set().union(*(ids for forget, ids in hidden_by_forget.items() if forget not in replaced))
        for event_id in replaced & status.keys():
            if status[event_id] in ("active", "quarantined", "waiting", "cut off"):
                status[event_id] = (
                    "forgotten" if status[event_id] == "active" and event_id in forgotten_ids else "replaced"
                )
        heads = [version for version in effective_versions if version.id not in replaced]
        live_heads = [
            (version.id, body_event_ids[version.id][-1])
            for version in heads
            if body_event_ids[version.id]
            and all(self.get_visible_source(source[0]) == source for source in version.sources)
        ]
        candidate_ids = [
            version.id for version in versions if version in effective_versions or status[version.id] == "waiting"
        ]
        has_retained_version = any(
            event_id not in hidden and (memory, ("version", event_id)) not in self.tombstone_targets
            for event_id in candidate_ids
        )
        statuses = set(status.values())
        memory_status = select_first(
            ("active", live_heads),
            ("quarantined", "quarantined" in statuses),
            ("stale", has_retained_version and any(version.kind == "derive" for version in heads)),
            ("waiting", "waiting" in statuses or not versions),
            ("forgotten", any(status.get(event_id, "erased") != "erased" for event_id in forgotten_ids)),
            ("rejected", "rejected" in statuses),
            ("cut off", "cut off" in statuses),
            ("erased", True),
        )
        pins = find_unreplaced([event for event in valid if event.kind == "pin"])
        return memory_status, bool(pins) and pins[-1].public["pinned"], live_heads

    def compute_digest(self):
        """Return the state digest (section 7)."""
        memories = {memory for event in self.sorted_events for memory in event.memories}
        memories |= {
            source[0] for event in self.sorted_events for source in event.public.get("versions", ()) if source[0]
        }
        message = b"helix-digest\0"
        for memory in sorted(memories):
            status, pinned, live_heads = self.get_state(memory)
            heads = b"".join(version + body_event_id for version, body_event_id in live_heads[-1:] + live_heads[:-1])
            message += memory + sha256(status.encode() + bytes([pinned]) + heads).digest()[:16]
        policies = find_unreplaced(
            [event for event in self.sorted_events if event.kind == "policy" and event.id in self.valid_ids]
        )
        return sha256(message + b"".join(sorted(policy.id for policy in policies))).hexdigest()


def select_first(*choices):
    """Return the name of the first (name, condition) pair whose condition is true."""
    return next(name for name, applies in choices if applies)


def find_unreplaced(events):
    return [event for event in events if not any(event.id in other.replaces for other in events)]


def get_referenced_ids(event):
    ids = [event.prev, *event.replaces, event.public.get("tombstone")]
    ids += [
        event_id for source in event.sources + as_sources(event.public.get("versions", ())) for event_id in source[1:]
    ]
    ids += [
        event_id for name in ("heads", "revocations", "after", "tombstones") for event_id in event.public.get(name, ())
    ]
    return set(ids) - {None}


def check_checkpoint(text, store_id, events_by_id, enrolled, faults):
    """Add the faults of the checkpoint `text` to `faults` (section 9)."""
    lines = [line.split() for line in text.lstrip("\ufeff").splitlines() if line.strip()]
    values = {line[0]: line[-1] for line in lines}
    message = b"helix-checkpoint\0" + "".join(" ".join(line) + "\n" for line in lines[:-1]).encode()
    signer, proof = bytes.fromhex(values.get("signer", "")), bytes.fromhex(lines[-1][1])
    if not (is_signed_by(signer, message, proof) if signer else sha256(message).digest() == proof):
        faults.add("tampering")
    elif values["store"] != store_id.hex():
        faults.add("wrong-store")
    else:
        faults |= {"unauthorised"} if signer and signer not in enrolled else set()
        faults |= {"rollback" for line in lines if line[0] == "head" and bytes.fromhex(line[3]) not in events_by_id}


def verify_copy(copy, checkpoint=None, expect_store=None):
    """Verify `copy`: the bytes of a .dna file, or a folder's files by name (section 10)."""
    faults, notices = set(), set()
    store_id, frames, temporary_frames = (
        read_folder(copy, faults, notices) if type(copy) is dict else read_dna(copy, faults)
    )
    signed_events, readable_ids, ids_with_body, newer_format_events = {}, set(), set(), []
    for event_id, signature, header, body in frames:
        event = parse_header(header) if sha256(header).digest() == event_id else None
        if event and is_signed_by(event.author, b"helix-event\0" + header, signature):
            signed_events[event_id] = event
            ids_with_body |= {event_id} if body else set()
            readable_ids |= {event_id} if body and sha256(body).digest() == event.body_hash else set()
            faults |= {"tampering"} if body and sha256(body).digest() != event.body_hash else set()
        elif sha256(header).digest() == event_id and 0x91 <= header[0] <= 0x9F and 1 < header[1] < 0x80:
            newer_format_events.append((header, signature))
        else:
            faults.add("tampering")

    recovery_key_events = {
        event_id: event
        for event_id, event in signed_events.items()
        if event.store == store_id == sha256(event.author).digest()[:16]
    }
    enrolled = {event.public["device"] for event in recovery_key_events.values() if event.kind == "enrol"}
    device_events = (
        event
        for event in signed_events.values()
        if event.store == store_id and event.kind not in ("genesis", "enrol", "revoke")
    )
    events_by_id = recovery_key_events | {event.id: event for event in device_events if event.author in enrolled}
    for header, signature in newer_format_events:
        by_member = any(is_signed_by(key, b"helix-event\0" + header, signature) for key in enrolled)
        faults.add("newer-format" if by_member else "tampering")
    state = Store(events_by_id, readable_ids)
    valid = [events_by_id[event_id] for event_id in state.valid_ids]
    chained = {
        event.id
        for event in events_by_id.values()
        if event.prev in events_by_id and events_by_id[event.prev][3:6:2] == (event.author, event.seq - 1)
    }
    critical_ids = {event.id for event in valid if event.kind not in KINDS and event.flags & 8}
    encrypted_events = [event for event in events_by_id.values() if event.key]
    stored_body_ids = ids_with_body | {frame[0] for frame in temporary_frames if frame[3]}
    checks = {
        "wrong-store": expect_store not in (None, store_id.hex()),
        "tampering": any(event.prev in events_by_id and event.id not in chained for event in valid),
        "newer-format": critical_ids,
        "unauthorised": len(events_by_id) < len(signed_events),
        "gap": all(event.kind != "genesis" for event in events_by_id.values())
        or any(get_referenced_ids(event) - events_by_id.keys() for event in valid),
        "body-missing": any(
            event.id in state.valid_ids and not state.is_erased(event) and event.id not in ids_with_body
            for event in encrypted_events
        ),
        "body-not-erased": any(state.is_erased(event) and event.id in stored_body_ids for event in encrypted_events),
    }
    faults |= {fault for fault, applies in checks.items() if applies}
    if checkpoint:
        check_checkpoint(checkpoint, store_id, events_by_id, enrolled, faults)
    branches = Counter(
        (event.author, event.prev) for event in events_by_id.values() if event.id in chained or event.seq == 0
    )
    checks = {
        "fork": any(count > 1 for count in branches.values()),
        "cut-off": len(valid) < len(events_by_id),
        "unknown-kind": any(
            event.kind not in KINDS and event.id not in critical_ids for event in events_by_id.values()
        ),
    }
    return Result(faults, notices | {notice for notice, applies in checks.items() if applies}, state.compute_digest())


def read_texts(folder, recovery_key):
    """Return the text of each version whose body is in `folder`, by hex event id (sections 4 and 5)."""
    decoded = base64.b32decode(recovery_key.removeprefix("HELIX1").replace("-", ""))
    assert sha256(decoded[:32]).digest()[:3] == decoded[32:]
    signer = bindings.crypto_sign_seed_keypair(compute_keyed_hash(decoded[:32], "key", "sign", 32))[0]
    private_key = bindings.crypto_box_seed_keypair(compute_keyed_hash(decoded[:32], "key", "box", 32))[1]
    events = [(parse_header(header), body) for _, _, header, body in read_folder(folder, set(), set())[1]]
    wraps = [wrap for event, _ in events for recipient, wrap in event.public.get("wraps", ()) if recipient == signer]
    keys = [bindings.crypto_box_open(wrap[32:], bytes(24), wrap[:32], private_key) for wrap in wraps]
    keys, texts = {compute_keyed_hash(key, "key", "id", 16): key for key in keys}, {}
    for event, body in events:
        if body and event.kind in ("ingest", "derive"):
            padded = bindings.crypto_aead_xchacha20poly1305_ietf_decrypt(body[24:], None, body[:24], keys[event.key])
            content, end = unpack_value(padded)
            padding_size = max(64, 2 ** ((end + 1).bit_length() - 4))
            assert padded[end:] == b"\x80" + bytes(-(end + 1) % padding_size)
            texts[event.id.hex()] = content["text"]
    return texts


def compute_keyed_hash(key, purpose, text, size):
    return blake2b(text.encode(), key=key, person=purpose.encode(), digest_size=size).digest()
