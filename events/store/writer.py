"""Writing this device's events: chaining, encrypting and signing."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from hashlib import sha256

import msgspec

from helix.events.bodies import Body
from helix.events.crypto.encryption import encrypt_body, wrap_secret
from helix.events.crypto.keys import KeySet, compute_content_key_id
from helix.events.errors import Revoked, TooLarge
from helix.events.event import (
    EVENT_FORMAT,
    MAX_BODY_BYTES,
    MAX_HEADER_BYTES,
    Event,
    Header,
    KeyGrant,
    Source,
    parse_event,
)
from helix.events.store.append import append_events
from helix.events.store.log import EventLog

_encode = msgspec.msgpack.Encoder().encode


class EventWriter:
    """Buffers new events within one transaction. Log queries see them only after `flush_events`."""

    def __init__(self, log: EventLog) -> None:
        self.log = log
        self.affected_memories: set[bytes] = set()  # the memory ids in the headers of all added events
        self._pending_events: list[Event] = []
        self._chain_ends: dict[bytes, tuple[bytes | None, int]] = {}
        self._encryption_key: tuple[bytes, bytes] | None = None
        self._is_revocation_checked = False
        self._last_timestamp = 0

    def add_event(
        self,
        kind: str,
        *,
        body: Body | None = None,
        public: object = None,
        memories: Iterable[bytes] = (),
        replaces: Iterable[bytes] = (),
        sources: Iterable[Source] = (),
        flags: int = 0,
        signer: KeySet | None = None,
    ) -> Event:
        """Create, sign and buffer one event. `signer` defaults to this device's keys."""
        log = self.log
        if signer is None:
            signer = log.keys
            self._check_not_revoked()
        key_id = encrypted_body = None
        if body is not None:
            key_id, key = self._encryption_key or self._get_or_create_key()
            encrypted_body = encrypt_body(body, key, log.environment.random)
        prev, seq = self._chain_ends.get(signer.id) or self._find_chain_end(signer.id)
        # Events of one transaction keep their order even under a coarse clock.
        self._last_timestamp = max(log.get_time_microseconds(), self._last_timestamp + 1)
        header = Header(
            format=EVENT_FORMAT,
            store=log.store_id,
            author=signer.id,
            prev=prev,
            seq=seq,
            time=self._last_timestamp,
            kind=kind,
            flags=flags,
            memories=tuple(memories),
            replaces=tuple(replaces),
            sources=tuple(sources),
            key=key_id,
            body_hash=encrypted_body and sha256(encrypted_body).digest(),
            public=msgspec.Raw(_encode(public)),
        )
        encoded_header = _encode(header)
        _check_size("header", len(encoded_header), MAX_HEADER_BYTES)
        _check_size("body", len(encrypted_body or b""), MAX_BODY_BYTES)
        event = parse_event(encoded_header, signer.sign_message(encoded_header), encrypted_body)
        self._chain_ends[signer.id] = event.id, seq + 1
        self._pending_events.append(event)
        self.affected_memories.update(header.memories)
        return event

    def flush_events(self) -> None:
        """Append the buffered events to the log without committing the transaction."""
        if self._pending_events:
            append_events(self.log, self._pending_events)
            if chain_end := self._chain_ends.get(self.log.keys.id):
                self.log.set_local_value("chain.end", chain_end[0])
        self._pending_events, self._encryption_key, self._is_revocation_checked = [], None, False

    def grant_key(
        self, key: bytes, box_keys: dict[bytes, bytes], revocations: Iterable[bytes], *, minted: bool
    ) -> None:
        """Add a `key` event that wraps the content key `key` for each recipient's public key in `box_keys`."""
        wraps = tuple(
            (recipient, wrap_secret(key, box_key, self.log.environment.random))
            for recipient, box_key in sorted(box_keys.items())
        )
        self.add_event("key", public=KeyGrant(compute_content_key_id(key), wraps, tuple(sorted(revocations)), minted))

    def _check_not_revoked(self) -> None:
        if not self._is_revocation_checked and self.log.keys.id in self.log.members.revoked:
            raise Revoked("this device was revoked and can no longer write; run `helix join FOLDER` to enrol it again")
        self._is_revocation_checked = True

    def _find_chain_end(self, author: bytes) -> tuple[bytes | None, int]:
        """Return the `prev` and `seq` for the next event of `author`."""
        # A cloned home stays on its own branch; a restored home that has synced continues from the highest tip.
        tips, last_written_id = self.log.get_chain_tips().get(author), self.log.get_local_value("chain.end")
        if not tips:
            return None, 0
        seq, event_id = next((tip for tip in tips if tip[1] == last_written_id), tips[-1])
        return event_id, seq + 1

    def _get_or_create_key(self) -> tuple[bytes, bytes]:
        """Return the (id, key) to encrypt with. Generate and grant a new key if none postdates every revocation."""
        members, content_keys = self.log.members, self.log.content_keys
        key = content_keys.get_key(content_keys.find_encryption_key_id(members))
        if key is None:
            key = self.log.environment.random(32)
            box_keys = {device: enrollment.box for device, enrollment in members.get_active_devices().items()}
            box_keys[self.log.keys.id] = self.log.keys.box_public_key
            assert members.genesis is not None
            box_keys[members.genesis.header.author] = members.genesis.public.box
            self.grant_key(key, box_keys, members.revocations, minted=True)
        self._encryption_key = compute_content_key_id(key), key
        return self._encryption_key


def _check_size(part_name: str, size_bytes: int, max_bytes: int) -> None:
    if size_bytes > max_bytes:
        raise TooLarge(f"the event's {part_name} is {size_bytes:,} bytes and the limit is {max_bytes:,}; split it up")


@contextmanager
def open_event_writer(log: EventLog) -> Iterator[EventWriter]:
    """Yield an `EventWriter` in one durable transaction. Other writers block, so the device's chain never forks."""
    with log.db.write_transaction():
        writer = EventWriter(log)
        yield writer
        writer.flush_events()
