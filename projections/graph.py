"""The entity graph: which visible memories mention which entity.

An edge is a pair of entities that one memory mentions, so edges are computed from `mentions` and not stored.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import apsw

from helix.events.placeholders import split_normalized_words
from helix.projections.entities import extract_content_entities, find_technology
from helix.projections.memories import MemoryRow, ReadFilter, VisibleRow

_NODE_COLUMNS = "node, kind, directory || name"  # the fields of `EntityNode`


class EntityNode(NamedTuple):
    """An entity in the index. See `Entity` for `kind` and `key`."""

    node_id: int
    kind: str
    key: str


def is_summary(row: MemoryRow) -> bool:
    """Return whether `row` only restates other memories, and so could link entities that no source links."""
    return bool(row.sources) and row.content.type == "summary"


class EntityGraph:
    """Entity nodes and their mentions. Call all methods inside a transaction of the index."""

    SCHEMA = """
    CREATE TABLE nodes (
        node INTEGER PRIMARY KEY, kind TEXT NOT NULL,
        directory TEXT NOT NULL, name TEXT NOT NULL,   -- the key, split so that a file can be looked up by base name
        UNIQUE (name, directory, kind)
    );
    CREATE TABLE mentions (node INTEGER, row INTEGER, PRIMARY KEY (node, row)) WITHOUT ROWID;
    CREATE INDEX mentions_by_row ON mentions (row);
    """

    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection

    def add_rows(self, visible_rows: Sequence[VisibleRow]) -> None:
        """Link each of `visible_rows`, except summaries, to the entities that it mentions."""
        rows_by_entity: dict[tuple[str, str, str], list[int]] = {}
        for row in (visible_row.row for visible_row in visible_rows if not is_summary(visible_row.row)):
            for kind, key, _ in extract_content_entities(row.content):
                name_offset = key.rfind("/") + 1 if kind == "file" else 0
                rows_by_entity.setdefault((kind, key[:name_offset], key[name_offset:]), []).append(row.row_number)
        connection = self._connection
        connection.executemany("INSERT OR IGNORE INTO nodes (kind, directory, name) VALUES (?, ?, ?)", rows_by_entity)
        query = "SELECT node FROM nodes WHERE kind = ? AND directory = ? AND name = ?"
        node_ids = connection.executemany(query, rows_by_entity).fetchall()
        mentions = [
            (node_id, row_number)
            for (node_id,), row_numbers in zip(node_ids, rows_by_entity.values(), strict=True)
            for row_number in row_numbers
        ]
        connection.executemany("INSERT INTO mentions VALUES (?, ?)", mentions)

    def remove_rows(self, row_numbers: Sequence[int]) -> None:
        """Delete the mentions of `row_numbers`, and the nodes that no other row mentions."""
        query = "DELETE FROM mentions WHERE row = ? RETURNING node"
        node_ids = set(self._connection.executemany(query, zip(row_numbers)))
        query = "DELETE FROM nodes WHERE node = ?1 AND NOT EXISTS (SELECT 1 FROM mentions WHERE node = ?1)"
        self._connection.executemany(query, node_ids)

    def scrub_deleted_rows(self) -> None:
        """Do nothing: VACUUM removes all deleted data from ordinary tables."""

    def find_nodes_by_name(self, names: Iterable[str]) -> list[EntityNode]:
        """Return the nodes that match `names`: keys, placeholders, aliases of technologies, or suffixes of paths."""
        nodes: set[EntityNode] = set()
        query = f"SELECT {_NODE_COLUMNS} FROM nodes WHERE name = ?"
        for name in names:
            key = _normalize_name(name)
            for lookup_name in {key, key.rpartition("/")[2], " ".join(split_normalized_words(name))}:
                for node in map(EntityNode._make, self._connection.execute(query, (lookup_name,))):
                    if node.key == lookup_name or f"/{node.key}".endswith(f"/{key}"):
                        nodes.add(node)
        return sorted(nodes)

    def get_nodes_by_kind(self, *kinds: str) -> list[EntityNode]:
        """Return all nodes of `kinds`."""
        query = f"SELECT {_NODE_COLUMNS} FROM nodes WHERE kind IN ({', '.join('?' * len(kinds))})"
        return list(map(EntityNode._make, self._connection.execute(query, kinds)))

    def get_row_numbers(self, node: EntityNode, read_filter: ReadFilter, limit: int = -1) -> list[int]:
        """Return the numbers of up to `limit` rows that mention `node` and pass `read_filter`, last inserted first."""
        condition, bindings = read_filter.to_sql()
        query = (
            f"SELECT row FROM mentions CROSS JOIN memories USING (row) WHERE node = ? AND {condition} "
            "ORDER BY mentions.row DESC LIMIT ?"
        )
        return [row_number for (row_number,) in self._connection.execute(query, (node.node_id, *bindings, limit))]

    def get_edges(self, row_numbers: Iterable[int]) -> dict[EntityNode, list[int]]:
        """Group `row_numbers` by the nodes that they mention. For the rows of one node, the result is its edges."""
        query = f"SELECT {_NODE_COLUMNS}, row FROM mentions JOIN nodes USING (node) WHERE row = ?"
        edges: dict[EntityNode, list[int]] = {}
        for node_id, kind, key, row_number in self._connection.executemany(query, zip(row_numbers)):
            edges.setdefault(EntityNode(node_id, kind, key), []).append(row_number)
        return edges

    def get_frequent_nodes(self, min_row_count: int, read_filter: ReadFilter) -> list[tuple[Any, ...]]:
        """Return (node, scope, audience, row count) for each group of at least `min_row_count` rows, largest first."""
        condition, bindings = read_filter.to_sql()
        query = (
            f"SELECT {_NODE_COLUMNS}, scope, audience, count(*) AS row_count "
            f"FROM mentions JOIN nodes USING (node) JOIN memories USING (row) WHERE {condition} "
            "GROUP BY node, scope, audience HAVING row_count >= ? ORDER BY row_count DESC, kind, directory, name"
        )
        groups = self._connection.execute(query, (*bindings, min_row_count))
        return [(EntityNode(*columns[:3]), *columns[3:]) for columns in groups]


def _normalize_name(name: str) -> str:
    """Return the key of `name` as a placeholder, a technology or a path."""
    if name.startswith("‹"):
        return name
    technology = find_technology(name)
    return technology.key if technology else name.lower().replace("\\", "/")
