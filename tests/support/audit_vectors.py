"""Generate tests/vectors/vectors.json: `python tests/support/audit_vectors.py`.

The vectors are frozen with the format, so run this only to add some. Expected faults and notices are stated here, never
taken from a verifier.
"""

import base64
import io
import json
import tempfile
from hashlib import sha256
from pathlib import Path

import msgspec
from audit_copies import (
    build_folder_files,
    build_pack_file,
    create_store_with_history,
    decode_frame_header,
    flip_bits,
    replace_header_fields,
    replace_raw_header,
)
from devices import get_log

from helix.audit import Audit
from helix.events.crypto.keys import KeySet
from helix.events.event import MEMBERSHIP_KINDS, MUST_UNDERSTAND, VERSION_KINDS
from helix.sync.archive import write_archive
from helix.sync.packs import PACK_MAGIC, encode_format_prefix

DEFAULT_NOTICES = ("cut-off", "fork", "unknown-kind")


def iter_vectors(history):
    store_id, frames = history.store_id, history.frames
    valid_files, last_frame = build_folder_files(store_id, frames), frames[-1]
    author_keys, unenrolled_keys = history.keys[decode_frame_header(last_frame).author], KeySet(bytes(32))
    ingest_frame = next(frame for frame in frames if decode_frame_header(frame).kind == "ingest" and frame.body)
    pin_frame = next(frame for frame in frames if decode_frame_header(frame).kind == "pin")
    erased_frame = next(
        frame
        for frame in history.snapshot.frames
        if frame.body and decode_frame_header(frame).memories == (bytes.fromhex(history.person_id),)
    )
    last_name, last_pack = list(valid_files.items())[-1]

    def replace_frame(old_frame, *new_frames):
        """Return `valid_files` with `old_frame` replaced by `new_frames` in its pack."""
        start = frames.index(old_frame) // 8 * 8
        pack = frames[start : start + 8]
        files = {name: data for name, data in valid_files.items() if name != build_pack_file(store_id, pack)[0]}
        pack = [frame for frame in pack if frame != old_frame] + list(new_frames)
        return files | dict([build_pack_file(store_id, pack)] if pack else [])

    def add_pack(*new_frames):
        """Return `valid_files` with an additional pack of `new_frames`."""
        return valid_files | dict([build_pack_file(store_id, new_frames)])

    def build_next_frame(signer=author_keys, **fields):
        """Return an event without a body that follows `last_frame`, or starts a chain if `signer` is another key."""
        default_fields = {"kind": "remark", "memories": (), "sources": (), "key": None, "body_hash": None}
        chain_fields = (
            {"prev": last_frame.id, "seq": decode_frame_header(last_frame).seq + 1}
            if signer is author_keys
            else {"prev": None, "seq": 0}
        )
        return replace_header_fields(
            last_frame._replace(body=None), signer, **(default_fields | chain_fields | {"author": signer.id} | fields)
        )

    def build_vector(name, copy, *faults, notices=DEFAULT_NOTICES, digest=history.digest, **options):
        expected = {"faults": sorted(faults), "notices": sorted(notices), "digest": None if faults else digest}
        return {"name": name, "dna" if isinstance(copy, bytes) else "folder": copy, **options, **expected}

    archive = io.BytesIO()
    write_archive(
        archive, store_id, sorted(frames, key=lambda frame: decode_frame_header(frame).kind not in MEMBERSHIP_KINDS)
    )
    with Audit(get_log(history.device_a)) as audit:
        unsigned = audit.checkpoint()
    pinned_options = {"checkpoint": history.checkpoint, "expect_store": store_id.hex()}
    earlier_files = build_folder_files(store_id, history.snapshot.frames)
    fields = msgspec.msgpack.decode(build_next_frame().raw)
    enrolment = msgspec.Raw(
        msgspec.msgpack.encode(
            {"device": unenrolled_keys.id, "box": unenrolled_keys.box_public_key, "hashing_key": b""}
        )
    )
    extended_header = b"\xdc\x00\x0f" + build_next_frame().raw[1:] + b"\xc0"

    yield build_vector("every kind of event", valid_files)
    yield build_vector("a signed checkpoint and the store's id", valid_files, **pinned_options)
    yield build_vector("an unsigned checkpoint with CRLF", valid_files, checkpoint=unsigned.replace("\n", "\r\n"))
    yield build_vector("an earlier checkpoint", valid_files, checkpoint=history.snapshot.checkpoint)
    yield build_vector("a .dna file", archive.getvalue(), **pinned_options)
    yield build_vector("a conflict copy", valid_files | {"copy (conflicted).pack": last_pack})
    yield build_vector("a body in one copy only", add_pack(ingest_frame._replace(body=None)))
    yield build_vector("an unfinished write", valid_files | {f"{last_name}.1.tmp": last_pack[:100]})
    yield build_vector(
        "another file", valid_files | {"readme.txt": b"hello"}, notices=(*DEFAULT_NOTICES, "not-checked")
    )
    yield build_vector("a device's chain forks", add_pack(build_next_frame(), build_next_frame(time=1)))
    yield build_vector(
        "a longer encoding and a fifteenth field",
        add_pack(replace_raw_header(build_next_frame(), extended_header, author_keys)),
    )
    yield build_vector(
        "rolled back, with no checkpoint", earlier_files, notices=["fork"], digest=history.snapshot.digest
    )

    yield build_vector("rolled back", earlier_files, "rollback", notices=["fork"], **pinned_options)
    yield build_vector("a cut tail", replace_frame(last_frame), "rollback", **pinned_options)
    yield build_vector("another store expected", valid_files, "wrong-store", expect_store="00" * 16)
    yield build_vector(
        "an edited checkpoint", valid_files, "tampering", checkpoint=history.checkpoint.replace("time 2", "time 1")
    )
    yield build_vector(
        "a byte of the last header",
        replace_frame(last_frame, last_frame._replace(raw=flip_bits(last_frame.raw, 95))),
        "tampering",
    )
    yield build_vector(
        "a changed time", replace_frame(pin_frame, replace_header_fields(pin_frame, time=1)), "tampering", "gap"
    )
    yield build_vector(
        "a changed format", replace_frame(last_frame, replace_header_fields(last_frame, format=2)), "tampering"
    )
    yield build_vector(
        "a changed signature",
        replace_frame(last_frame, last_frame._replace(signature=flip_bits(last_frame.signature, 3))),
        "tampering",
    )
    yield build_vector(
        "a changed body",
        replace_frame(ingest_frame, ingest_frame._replace(body=flip_bits(ingest_frame.body, 30))),
        "tampering",
    )
    yield build_vector(
        "a body on an event that has none", replace_frame(pin_frame, pin_frame._replace(body=b"smuggled")), "tampering"
    )
    yield build_vector(
        "a number skipped", add_pack(build_next_frame(seq=decode_frame_header(last_frame).seq + 2)), "tampering"
    )
    yield build_vector("an ingest with no memory", add_pack(build_next_frame(kind="ingest")), "tampering")
    yield build_vector(
        "too few fields",
        add_pack(replace_raw_header(build_next_frame(), msgspec.msgpack.encode(fields[:13]), author_keys)),
        "tampering",
    )
    yield build_vector(
        "a byte after the header",
        add_pack(replace_raw_header(build_next_frame(), build_next_frame().raw + b"\0", author_keys)),
        "tampering",
    )
    yield build_vector("a stranger's event", add_pack(build_next_frame(unenrolled_keys)), "unauthorised")
    yield build_vector("another store's event", add_pack(build_next_frame(store=bytes(16))), "unauthorised")
    yield build_vector(
        "a device enrols another", add_pack(build_next_frame(kind="enrol", public=enrolment)), "unauthorised"
    )
    yield build_vector("a dropped event", replace_frame(pin_frame), "gap")
    yield build_vector(
        "an event signed again by its author",
        replace_frame(pin_frame, replace_header_fields(pin_frame, author_keys, time=1)),
        "gap",
    )
    yield build_vector("no events", build_folder_files(store_id, []), "gap", notices=[])
    yield build_vector(
        "a body taken out", replace_frame(ingest_frame, ingest_frame._replace(body=None)), "body-missing"
    )
    yield build_vector("an erased body came back", add_pack(erased_frame), "body-not-erased")
    name, data = build_pack_file(store_id, [erased_frame])
    yield build_vector(
        "an erased body in an unfinished write", valid_files | {f"{name}.1.tmp": data}, "body-not-erased"
    )
    yield build_vector("a copy that is cut short", valid_files | {f"{last_name} 2.pack": last_pack[:-9]}, "damaged")
    yield build_vector("a .dna file with a wrong checksum", flip_bits(archive.getvalue(), -2), "damaged")
    yield build_vector(
        "a newer pack", valid_files | {"new.pack": encode_format_prefix(PACK_MAGIC, 2) + bytes(80)}, "newer-format"
    )
    yield build_vector("a newer event", add_pack(build_next_frame(format=2)), "newer-format")
    yield build_vector(
        "a kind that must be understood", add_pack(build_next_frame(flags=MUST_UNDERSTAND)), "newer-format"
    )


def main():
    files = {}

    def add_file(data):
        """Store `data` in `files` and return its label."""
        files[name := sha256(data).hexdigest()[:12]] = base64.b64encode(data).decode()
        return name

    with tempfile.TemporaryDirectory() as root, create_store_with_history(Path(root)) as history:
        vectors = list(iter_vectors(history))
        log = get_log(history.device_a)
        texts = {
            event.id.hex(): log.decrypt_body(event).text
            for event in history.events
            if event.header.kind in VERSION_KINDS and event.body
        }
        sealing = {"recovery_key": history.device_a.recovery_key(), "texts": texts}
    for vector in vectors:
        if "dna" in vector:
            vector["dna"] = add_file(vector["dna"])
        else:
            vector["folder"] = {name: add_file(data) for name, data in vector["folder"].items()}
    text = json.dumps({"vectors": vectors, "sealing": sealing, "files": files}, indent=1)
    (Path(__file__).parents[1] / "vectors" / "vectors.json").write_text(f"{text}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
