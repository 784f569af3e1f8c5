"""The keyword index: each chunk's terms, and FTS5 postings over them.

A masked name or address is indexed only as keyed tokens of its words. Two kinds of term have a prefix, which FTS5
treats as a separator: the words of the speaker, and the entities that link memories.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

import apsw

from helix.events.bodies import Content
from helix.events.placeholders import PLACEHOLDER_PATTERN, compute_word_token
from helix.projections.chunks import ROW_SHIFT, ChunkTable, get_chunk_id_ranges
from helix.projections.memories import VisibleRow
from helix.projections.tokenizer import get_stems, get_stop_words, tokenize_text

SPEAKER_TERM_PREFIX, LINK_TERM_PREFIX = "@", "#"
_ROLE_NAMES = ("user", "assistant")


class KeywordIndex:
    """The terms and postings of all chunks. Call all methods inside a transaction of the index."""

    SCHEMA = """
    CREATE TABLE keywords (id INTEGER PRIMARY KEY, terms TEXT NOT NULL);
    CREATE VIRTUAL TABLE postings USING fts5(
        terms, content=keywords, content_rowid=id, tokenize=ascii, detail=none, columnsize=0
    );
    """

    def __init__(self, connection: apsw.Connection, chunks: ChunkTable, get_hashing_key: Callable[[], bytes]) -> None:
        self._connection, self._chunks, self._get_hashing_key = connection, chunks, get_hashing_key

    def add_rows(self, visible_rows: Sequence[VisibleRow]) -> None:
        """Index the chunks of `visible_rows`, which must be the last rows that were added to `ChunkTable`."""
        rows_by_number = {visible_row.row.row_number: visible_row for visible_row in visible_rows}
        first_row_number = min(rows_by_number)
        field_terms = {number: self._extract_field_terms(visible_row) for number, visible_row in rows_by_number.items()}
        chunk_terms = []
        for chunk_id, span in self._chunks.iter_spans(first_row_number):
            visible_row = rows_by_number[chunk_id >> ROW_SHIFT]
            text = visible_row.row.content.text[span]
            terms = (
                *self._extract_text_terms(text, visible_row.originals),
                *field_terms[chunk_id >> ROW_SHIFT],
                *_extract_link_terms(text, visible_row.row.content),
            )
            chunk_terms.append((chunk_id, f" {' '.join(terms)} "))
        self._connection.executemany("INSERT INTO keywords VALUES (?, ?)", chunk_terms)
        query = "INSERT INTO postings (rowid, terms) SELECT * FROM keywords WHERE id >= ?"
        self._connection.execute(query, (first_row_number << ROW_SHIFT,))

    def remove_rows(self, row_numbers: Sequence[int]) -> None:
        """Delete the terms and postings of `row_numbers`."""
        query = "DELETE FROM keywords WHERE id BETWEEN ? AND ? RETURNING id, terms"
        deleted_terms = self._connection.executemany(query, get_chunk_id_ranges(sorted(row_numbers))).fetchall()
        query = "INSERT INTO postings (postings, rowid, terms) VALUES ('delete', ?, ?)"
        self._connection.executemany(query, deleted_terms)

    def scrub_deleted_rows(self) -> None:
        """Rebuild the postings. FTS5 only marks a term as deleted, and its `secure-delete` option misses some."""
        self._connection.execute("INSERT INTO postings (postings) VALUES ('rebuild')")

    def compute_name_term(self, word: str) -> str:
        """Return the keyed term under which `word` is indexed when it is part of a person's masked name."""
        return compute_word_token(self._get_hashing_key(), word)

    def get_postings(
        self, term_groups: Iterable[Sequence[str]], id_range: tuple[int, int], limit: int
    ) -> list[str | None]:
        """Return, for each of `term_groups`, the ids of up to `limit` chunks in `id_range` that have any of its terms.

        The ids are comma-separated, newest first. A group that matches no chunk gives None.
        """
        query = (
            "SELECT group_concat(rowid) FROM (SELECT rowid FROM postings "
            "WHERE postings MATCH ? AND rowid BETWEEN ? AND ? ORDER BY rowid DESC LIMIT ?)"
        )
        bindings = [(" OR ".join(f'"{term}"' for term in terms), *id_range, limit) for terms in term_groups]
        return [chunk_ids for (chunk_ids,) in self._connection.executemany(query, bindings)]

    def get_chunk_terms(self, chunk_ids: list[int]) -> list[str]:
        """Return the terms of each chunk as one string, in which every term has a space on both sides."""
        query = "SELECT terms FROM json_each(?) CROSS JOIN keywords ON keywords.id = value"
        return [terms for (terms,) in self._connection.execute(query, (json.dumps(chunk_ids),))]

    def _extract_text_terms(self, text: str, originals: Mapping[str, str]) -> list[str]:
        """Return the stems of `text`, and each placeholder's digest and the keyed tokens of its original."""
        plain_text = PLACEHOLDER_PATTERN.sub(" ", text)
        stop_words = get_stop_words(plain_text)
        words = tokenize_text(plain_text)
        terms = get_stems([word for word in words if word not in stop_words] or words)
        for match in PLACEHOLDER_PATTERN.finditer(text):
            terms.append(match[2])
            tokens = map(self.compute_name_term, _tokenize_original(originals.get(match[0], "")))
            terms += tokens if match[1] == "PERSON" else map(to_value_term, tokens)
        return terms

    def _extract_field_terms(self, visible_row: VisibleRow) -> list[str]:
        """Return the terms of the row's tags, source and speaker, which all of its chunks share."""
        content, originals = visible_row.row.content, visible_row.originals
        # Only the base name of a source distinguishes its memories from others, unless that name is a random id.
        base_name = re.split(r"[/\\]", content.source or "")[-1]
        is_random_id = len(re.findall(r"\d", PLACEHOLDER_PATTERN.sub("", base_name))) > 8
        labels = content.tags if is_random_id else [*content.tags, base_name]
        terms = self._extract_text_terms(" ".join(labels), originals) if any(labels) else []
        if content.speaker and content.speaker.lower() not in _ROLE_NAMES:
            terms += [SPEAKER_TERM_PREFIX + term for term in self._extract_text_terms(content.speaker, originals)]
        return terms


def to_value_term(name_term: str) -> str:
    """Convert `name_term` to the term for the same word in a masked value that is not a person's name."""
    return "v" + name_term


def _tokenize_original(original: str) -> list[str]:
    words = tokenize_text(original)
    digits = re.sub(r"\D", "", original)
    # Index the bare digits too, so that a phone number matches with any spacing, with or without its country code.
    return list(dict.fromkeys([*words, digits, digits[-10:]])) if len(digits) > 6 else words


def _extract_link_terms(text: str, content: Content) -> list[str]:
    """Return a link term for each placeholder in `text`, and for each entity of `content` that occurs in `text`."""
    names = [match[2] for match in PLACEHOLDER_PATTERN.finditer(text)]
    names += [term for _, name in content.entities if name in text for term in get_stems(tokenize_text(name))[:1]]
    return [LINK_TERM_PREFIX + name for name in dict.fromkeys(names)]
