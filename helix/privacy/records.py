"""Field access for records: dataclasses, named tuples, namespaces, and Pydantic, msgspec and attrs classes."""

from copy import copy
from dataclasses import fields, is_dataclass
from types import SimpleNamespace
from typing import Any


def get_record_fields(value: Any) -> dict[str, Any] | None:
    """Return the fields of `value` by name, or None if it is not a record."""
    value_type = type(value)
    if isinstance(value, SimpleNamespace):
        return dict(vars(value))
    if hasattr(value_type, "model_dump"):
        return {**vars(value), **(getattr(value, "model_extra", None) or {})}
    if is_dataclass(value_type):
        names = [field.name for field in fields(value_type)]
    elif hasattr(value_type, "__attrs_attrs__"):
        names = [field.name for field in value_type.__attrs_attrs__]
    else:
        names = getattr(value_type, "_fields" if isinstance(value, tuple) else "__struct_fields__", [])
    return {name: getattr(value, name) for name in names if hasattr(value, name)} if names else None


def replace_record_fields(record: Any, changes: dict[str, Any]) -> Any:
    """Return a copy of `record` with `changes`. Skip validators, which may reject a placeholder as an email address."""
    if isinstance(record, tuple):
        return record._replace(**changes)  # type: ignore[attr-defined]
    if hasattr(record, "model_copy"):
        return record.model_copy(update=changes)
    set_attribute: Any = object.__setattr__
    if hasattr(record, "__struct_fields__"):
        from msgspec.structs import force_setattr as set_attribute
    new_record = copy(record)
    for name, value in changes.items():
        set_attribute(new_record, name, value)
    return new_record
