"""Tests of event parsing, signatures, body encryption and the recovery key's text form."""

import os

import msgspec
import pytest
from devices import get_all_events, get_log
from hypothesis import given
from hypothesis import strategies as st

from helix.events.bodies import Content
from helix.events.crypto.encryption import decrypt_body, encrypt_body
from helix.events.crypto.keys import RecoveryKey
from helix.events.errors import InvalidEvent, UpgradeNeeded, WrongKey
from helix.events.event import check_signature, has_matching_body, parse_event
from helix.events.store.append import append_events


def test_any_modified_header_byte_is_rejected(store):
    store.remember("the cache holds zebras")
    event = get_all_events(store)[-2]
    check_signature(event)
    assert has_matching_body(event)
    for byte_index in range(len(event.raw)):
        modified_header = bytearray(event.raw)
        modified_header[byte_index] ^= 1
        with pytest.raises((InvalidEvent, UpgradeNeeded)):
            check_signature(parse_event(bytes(modified_header), event.signature))


def test_header_contains_no_content(store):
    store.remember("zebras", scope="project:savanna", tags=["stripes"], source="notes/herd.md", thread="migration")
    headers = b"".join(event.raw for event in get_all_events(store))
    assert not [word for word in (b"zebras", b"savanna", b"stripes", b"herd", b"migration") if word in headers]


def test_newer_format_raises_upgrade_needed():
    with pytest.raises(UpgradeNeeded):
        parse_event(msgspec.msgpack.encode([2, "anything"]), bytes(64))


def test_events_of_another_store_are_rejected(store, tmp_path):
    with type(store).open(tmp_path / "other") as other_store:
        other_store.remember("the cache holds zebras")
        end_position, foreign_events = get_log(store).get_end_position(), get_all_events(other_store)
        assert len(append_events(get_log(store), foreign_events).rejected_events) == len(foreign_events)
        assert get_log(store).get_end_position() == end_position


@given(st.text())
def test_body_is_padded_and_decrypts_only_with_its_key(text):
    key = os.urandom(32)
    encrypted_body = encrypt_body(Content(text), key, os.urandom)
    assert decrypt_body("ingest", encrypted_body, key) == Content(text)
    assert decrypt_body("ingest", encrypted_body, os.urandom(32)) is None
    assert (len(encrypted_body) - 40) % 64 == 0


def test_recovery_key_parsing_ignores_formatting_and_detects_typos():
    key = RecoveryKey(os.urandom(32))
    key_text = key.to_text()
    for saved_text in (key_text, f"\ufeff# my key\r\n{key_text.lower()}\r\n", key_text.replace("-", " ")):
        assert RecoveryKey.from_text(saved_text).seed == key.seed
    with pytest.raises(WrongKey, match="typing error"):
        RecoveryKey.from_text(key_text[:-9] + ("A" if key_text[-9] != "A" else "C") + key_text[-8:])
    with pytest.raises(WrongKey, match="not a recovery key"):
        RecoveryKey.from_text(key_text[:-1])
