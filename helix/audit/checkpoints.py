"""Checkpoints. A checkpoint lists the head of every chain, so that a later audit can detect removed events."""

from dataclasses import dataclass

from helix.audit import chains
from helix.audit.event_table import EventTable
from helix.audit.statements import SignedStatement, TextOrPath, read_statement, serialize_statement
from helix.events.crypto.keys import KeySet


@dataclass(frozen=True)
class ChainHead:
    """The last event of one chain."""

    author: bytes
    seq: int
    id: bytes


@dataclass(frozen=True)
class Checkpoint:
    """A parsed checkpoint."""

    statement: SignedStatement
    heads: tuple[ChainHead, ...]


def serialize_checkpoint(event_table: EventTable, timestamp: int, keys: KeySet | None) -> str:
    """Return the text of a checkpoint of `event_table`, signed with `keys` or, without them, checksummed."""
    events = map(event_table.get_event, chains.find_heads(event_table).tolist())
    heads = sorted((event.header.author.hex(), event.header.seq, event.id.hex()) for event in events)
    fields = (("head", f"{author} {seq} {event_id}") for author, seq, event_id in heads)
    return serialize_statement("checkpoint", event_table.source.store_id, timestamp, fields, keys)


def read_checkpoint(text_or_path: TextOrPath) -> Checkpoint:
    """Parse a checkpoint from its text or its file."""
    statement = read_statement("checkpoint", text_or_path, {"head": r"[0-9a-f]{64} \d{1,19} [0-9a-f]{64}"})
    head_fields = map(str.split, statement.values["head"])
    return Checkpoint(
        statement,
        tuple(
            ChainHead(bytes.fromhex(author), int(seq), bytes.fromhex(event_id)) for author, seq, event_id in head_fields
        ),
    )
