"""Finds the turn in which the user rejected a memory. The memory must not be recalled without that turn."""

from collections.abc import Iterable

from helix.context.classification import is_objection
from helix.domain.types import Memory
from helix.memories.queries import to_memory
from helix.projections.memories import MemoryRow, ReadFilter
from helix.storage.storage import Storage

_LOOKAHEAD_TURN_COUNT = 3  # one assistant reply can span several memories


def find_correction(storage: Storage, row: MemoryRow, read_filter: ReadFilter) -> Memory | None:
    """Return the user's next turn in the thread of `row` if it is an objection. Call inside a transaction."""
    if row.sources or row.content.thread is None:
        return None
    # Once the assistant has replied to a user's turn, an objection refers to the reply.
    lookahead_count = 1 if _is_user_turn(row) else _LOOKAHEAD_TURN_COUNT
    following_turns = storage.index.memories.get_following_turns(row, lookahead_count, read_filter)
    turn = next(filter(_is_user_turn, following_turns), None)
    is_conversational = turn and (turn.content.speaker or turn.content.type == "episode" or not _is_user_turn(row))
    return to_memory(turn) if turn and is_conversational and is_objection(turn.content.text) else None


def find_corrections(storage: Storage, memory_ids: Iterable[str], read_filter: ReadFilter) -> dict[str, Memory | None]:
    """Return the result of `find_correction` by id, for those of `memory_ids` that pass `read_filter`."""
    index = storage.index
    with storage.read_transaction():
        row_numbers = (index.get_row_number(bytes.fromhex(memory_id)) for memory_id in memory_ids)
        rows = index.memories.get_rows(filter(None, row_numbers), read_filter)
        return {row.id.hex(): find_correction(storage, row, read_filter) for row in rows}


def _is_user_turn(row: MemoryRow) -> bool:
    return row.user or (row.content.speaker or "").lower() == "user"
