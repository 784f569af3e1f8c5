"""The event format: a header, its signature and at most one encrypted body. docs/format.md is the specification."""

from hashlib import sha256
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType
from nacl.bindings import crypto_sign_open
from nacl.exceptions import BadSignatureError

from helix.events.errors import InvalidEvent, UpgradeNeeded

EVENT_FORMAT = 1
SIGNING_CONTEXT = b"helix-event\0"
MAX_HEADER_BYTES = 1 << 20
MAX_BODY_BYTES = 12 << 20

# Bits of `Header.flags`.
USER = 1
QUARANTINED = 2
RECOMPUTED = 4
MUST_UNDERSTAND = 8

Bytes16 = Annotated[bytes, Meta(min_length=16, max_length=16)]
Bytes32 = Annotated[bytes, Meta(min_length=32, max_length=32)]
Count = Annotated[int, Meta(ge=0, le=2**62)]
# Microseconds since 1970, up to the year 9999.
TimestampMicroseconds = Annotated[int, Meta(ge=0, lt=253_402_300_800_000_000)]


class Source(Struct, array_like=True, frozen=True, gc=False):
    """A reference to a version of a memory, and to the re-mask whose body was read instead of the original."""

    memory: Annotated[bytes, Meta(max_length=16)]
    version: Bytes32
    remask: Bytes32 | None = None


class Header(Struct, array_like=True, frozen=True, gc=False):
    """The signed, unencrypted part of an event. It contains no memory content."""

    format: int
    store: Bytes16
    author: Bytes32
    prev: Bytes32 | None
    seq: Count
    time: TimestampMicroseconds
    kind: Annotated[str, Meta(max_length=32)]
    flags: Count
    memories: tuple[Bytes16, ...]
    replaces: tuple[Bytes32, ...]
    sources: tuple[Source, ...]
    key: Bytes16 | None
    body_hash: Bytes32 | None
    public: Raw


class Genesis(Struct, frozen=True):
    """The payload of `genesis`: the recovery key's box public key, and the hashing key wrapped for it."""

    box: Bytes32
    hashing_key: bytes


class Enrollment(Struct, frozen=True):
    """The payload of `enrol`: a device's id and box public key, and the hashing key wrapped for it."""

    device: Bytes32
    box: Bytes32
    hashing_key: bytes


class Revocation(Struct, frozen=True):
    """The payload of `revoke`: a device's id, and its last events that remain valid."""

    device: Bytes32
    heads: tuple[Bytes32, ...]


class KeyGrant(Struct, frozen=True):
    """The payload of `key`: a content key wrapped for each recipient. `minted` is false for a forwarded key."""

    id: Bytes16
    wraps: tuple[tuple[Bytes32, bytes], ...]
    revocations: tuple[Bytes32, ...]
    minted: bool


class Derivation(Struct, frozen=True):
    """The payload of `derive`: how a summary was computed.

    A device that lacks one of the events in `after` does not recompute it. A topic summary has `marks`, one for each
    source that is about the topic.
    """

    method: Annotated[str, Meta(max_length=32)]
    asked: tuple[Bytes16, ...]
    after: tuple[Bytes32, ...] = ()
    marks: tuple[Bytes16, ...] | UnsetType = UNSET


class Redaction(Struct, frozen=True, omit_defaults=True, gc=False):
    """The payload of `redact`: the number of masked values of each kind."""

    counts: dict[str, Count] = {}


class ReviewVerdict(Struct, frozen=True):
    """The payload of `review`."""

    approved: bool


class PinPayload(Struct, frozen=True):
    """The payload of `pin`."""

    pinned: bool


class ForgetPayload(Struct, frozen=True, omit_defaults=True):
    """The payload of `forget`.

    `retention` is set if a ttl or the policy caused the forget, and `tombstone` if a subject's erasure did.
    """

    retention: bool = False
    tombstone: Bytes32 | None = None


class ErasePayload(Struct, frozen=True, omit_defaults=True):
    """The payload of `erase`: individual versions to erase. Whole memories are listed in `Header.memories`."""

    versions: tuple[Source, ...] = ()


class Receipt(Struct, frozen=True):
    """The payload of `receipt`: the tombstones that the author has applied and scrubbed."""

    tombstones: tuple[Bytes32, ...]


_PUBLIC_TYPES_BY_KIND: dict[str, Any] = {
    "genesis": Genesis,
    "enrol": Enrollment,
    "revoke": Revocation,
    "key": KeyGrant,
    "policy": Any,
    "ingest": Any,
    "redact": Redaction,
    "derive": Derivation,
    "review": ReviewVerdict,
    "pin": PinPayload,
    "forget": ForgetPayload,
    "erase": ErasePayload,
    "receipt": Receipt,
    "reveal": Any,
}
EVENT_KINDS = frozenset(_PUBLIC_TYPES_BY_KIND)
MEMBERSHIP_KINDS = frozenset({"genesis", "enrol", "revoke"})
VERSION_KINDS = frozenset({"ingest", "derive"})
_SINGLE_MEMORY_KINDS = VERSION_KINDS | {"redact", "review", "pin", "forget", "reveal"}
_KINDS_WITH_BODY = VERSION_KINDS | {"redact", "policy"}
_KINDS_WITH_SOURCES = frozenset({"redact", "review", "derive"})

_decode_header = msgspec.msgpack.Decoder(Header).decode
_PUBLIC_DECODERS_BY_KIND = {
    kind: msgspec.msgpack.Decoder(payload_type).decode
    for kind, payload_type in _PUBLIC_TYPES_BY_KIND.items()
    if payload_type is not Any
}


class Event(Struct, gc=False):
    """A parsed event. `raw` is the encoded header as signed, and `public` is the decoded payload for its kind."""

    id: bytes
    raw: bytes
    signature: bytes
    header: Header
    public: Any
    body: bytes | None = None

    @property
    def memory(self) -> bytes:
        """The id of the single memory that the event is about, or empty bytes if there is none."""
        header = self.header
        return header.memories[0] if header.memories and header.kind != "erase" else b""

    @property
    def sort_key(self) -> tuple[int, bytes]:
        """The total order of concurrent events: by timestamp, then by id."""
        return self.header.time, self.id

    def __repr__(self) -> str:
        return f"<{self.header.kind} {self.id.hex()[:12]}>"


class _HeaderPrefix(Struct, array_like=True):
    """The first field of a header, which every format version has."""

    format: int


def parse_event(raw: bytes, signature: bytes, body: bytes | None = None) -> Event:
    """Decode and validate the header `raw`. The caller must also run `check_signature` and `has_matching_body`."""
    if len(raw) > MAX_HEADER_BYTES or len(signature) != 64:
        raise InvalidEvent(
            f"an event's header is {len(raw):,} bytes (limit {MAX_HEADER_BYTES:,}) "
            f"and its signature is {len(signature)} bytes (expected 64)"
        )
    try:
        header = _decode_header(raw)
        decode = _PUBLIC_DECODERS_BY_KIND.get(header.kind)
        public = decode(header.public) if decode else None
    except ValueError, RecursionError:
        _reject_newer_format(raw)
        raise InvalidEvent("an event's header is malformed") from None
    kind = header.kind
    if (
        header.format != EVENT_FORMAT
        or (header.prev is None) != (header.seq == 0)
        or (header.key is None) != (header.body_hash is None)
        or (kind in _SINGLE_MEMORY_KINDS and len(header.memories) != 1)
        or (kind in _KINDS_WITH_BODY and header.key is None)
        or (kind in _KINDS_WITH_SOURCES and not header.sources)
    ):
        _reject_newer_format(raw)
        raise InvalidEvent("an event's header has missing or inconsistent fields for its kind")
    return Event(sha256(raw).digest(), raw, signature, header, public, body)


def _reject_newer_format(raw: bytes) -> None:
    """Raise `UpgradeNeeded` if the header `raw` declares a format newer than `EVENT_FORMAT`."""
    try:
        event_format = msgspec.msgpack.decode(raw, type=_HeaderPrefix).format
    except ValueError, RecursionError:
        return
    if event_format > EVENT_FORMAT:
        raise UpgradeNeeded(
            f"an event has a newer format ({event_format}; supported: {EVENT_FORMAT}); upgrade Helix"
        ) from None


def check_signature(event: Event) -> None:
    """Raise `InvalidEvent` unless the author signed the header. Releases the GIL, so threads verify in parallel."""
    try:
        crypto_sign_open(event.signature + SIGNING_CONTEXT + event.raw, event.header.author)
    except BadSignatureError:
        raise InvalidEvent("an event's signature is invalid") from None


def has_matching_body(event: Event) -> bool:
    """Return whether `event` has a body whose hash equals the header's `body_hash`."""
    return event.body is not None and sha256(event.body).digest() == event.header.body_hash


def compute_store_id(recovery_public_key: bytes) -> bytes:
    """Return the store id: the first 16 bytes of the SHA-256 of `recovery_public_key`."""
    return sha256(recovery_public_key).digest()[:16]


def format_device_id(author: bytes) -> str:
    """Return the short hexadecimal form of the public key `author` that users see."""
    return author[:8].hex()
