"""A LangGraph `BaseStore` backed by a Helix store. It requires the `langgraph` extra."""

import asyncio
import json
import operator
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
)

from helix.api.key_value import KeyValueItem, KeyValueStore
from helix.api.view import MemoryApi
from helix.events.errors import InvalidInput

_COMPARISON_OPERATORS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


class HelixStore(BaseStore):
    """Stores each item as one memory in `scope`, or in the view's scope if `store` is a view.

    Values are returned masked, and keys unchanged.
    """

    supports_ttl = True

    def __init__(self, store: MemoryApi, scope: str = "langgraph", *, ttl: TTLConfig | None = None) -> None:
        self.ttl_config = ttl
        self._key_value_store = KeyValueStore(store, scope)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Run `ops` in order and return their results."""
        return [self._run_operation(op) for op in ops]

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """Run `batch` on a worker thread."""
        return await asyncio.to_thread(self.batch, ops)

    def _run_operation(self, op: Op) -> Result:
        match op:
            case GetOp():
                item = self._key_value_store.get_item(op.namespace, op.key)
                if item and op.refresh_ttl:
                    self._key_value_store.renew_items([item])
                return Item(**_to_item_fields(item)) if item else None
            case PutOp() if op.value is None:
                self._key_value_store.delete_item(op.namespace, op.key)
            case PutOp() if op.value is not None:
                ttl_seconds = None if op.ttl is None else 60 * op.ttl
                self._key_value_store.put_item(
                    op.namespace, op.key, op.value, searchable=op.index is not False, ttl_seconds=ttl_seconds
                )
            case SearchOp():
                page = list(self._search_items(op))
                if op.refresh_ttl:
                    self._key_value_store.renew_items(page)
                return [SearchItem(**_to_item_fields(item), score=item.score) for item in page]
            case ListNamespacesOp():
                return self._list_namespaces(op)
        return None

    def _list_namespaces(self, op: ListNamespacesOp) -> list[tuple[str, ...]]:
        namespaces = {
            namespace[: op.max_depth]
            for namespace in self._key_value_store.list_namespaces()
            if all(_matches_namespace(namespace, condition) for condition in op.match_conditions or ())
        }
        return sorted(namespaces)[op.offset : op.offset + op.limit]

    def _search_items(self, op: SearchOp) -> Iterator[KeyValueItem]:
        expected = op.filter or {}
        candidates = (
            self._key_value_store.search_items(op.namespace_prefix, op.query)
            if op.query
            else self._key_value_store.iter_latest_items(op.namespace_prefix)
        )
        # A filter may contain a name either in plaintext or as its placeholder.
        matches = (
            item
            for item in candidates
            if _matches_filter(item.value, expected) or _matches_filter(item.unmask_value(), expected)
        )
        return islice(matches, op.offset, op.offset + op.limit)


def _to_item_fields(item: KeyValueItem) -> dict[str, Any]:
    return {
        "namespace": item.namespace,
        "key": item.key,
        "value": item.value,
        "created_at": item.created_at,
        "updated_at": item.updated_at,
    }


def _matches_namespace(namespace: tuple[str, ...], condition: MatchCondition) -> bool:
    length = len(condition.path)
    labels = namespace[:length] if condition.match_type == "prefix" else namespace[max(len(namespace) - length, 0) :]
    if len(labels) != length:
        return False
    return all(expected in ("*", label) for expected, label in zip(condition.path, labels, strict=True))


def _matches_filter(value: Any, expected: Any) -> bool:
    """Return whether `value` satisfies the LangGraph filter `expected`."""
    if not isinstance(expected, Mapping):
        return bool(value == json.loads(json.dumps(expected, default=str)))
    if any(str(key).startswith("$") for key in expected):
        return all(_evaluate_operator(value, name, operand) for name, operand in expected.items())
    return isinstance(value, dict) and all(_matches_filter(value.get(key), nested) for key, nested in expected.items())


def _evaluate_operator(value: Any, name: str, operand: Any) -> bool:
    """Apply the filter operator `name`. Only two numbers or two strings can be ordered."""
    if name in ("$eq", "$ne"):
        return (value == operand) is (name == "$eq")
    if name not in _COMPARISON_OPERATORS:
        raise InvalidInput(f"`filter` has an unknown operator; use $eq, $ne, {', '.join(_COMPARISON_OPERATORS)}")
    are_numbers = isinstance(value, int | float) and isinstance(operand, int | float)
    are_strings = isinstance(value, str) and isinstance(operand, str)
    return (are_numbers or are_strings) and _COMPARISON_OPERATORS[name](value, operand)
