"""Validation of a note against the limits, and its conversion to unmasked content."""

import os
from collections.abc import Iterable

from helix.domain.invisible_characters import strip_invisible_characters
from helix.domain.timestamps import to_microseconds, to_seconds
from helix.domain.types import Note
from helix.events.bodies import Content
from helix.events.errors import InvalidInput, TooLarge
from helix.events.event import USER

MAX_TEXT_CHARACTERS = 2_000_000
MAX_FIELD_CHARACTERS = 4096
MAX_LABEL_COUNT = 256


def validate_text(text: object) -> str:
    """Return `text` without invisible characters. Raise unless it is a non-blank str within the length limit."""
    if not isinstance(text, str):
        raise InvalidInput(f"a memory's text must be a str, not {type(text).__name__}; decode or format it first")
    if len(text) > MAX_TEXT_CHARACTERS:
        raise TooLarge(f"the text has {len(text):,} characters and the limit is {MAX_TEXT_CHARACTERS:,}; split it up")
    visible_text = validate_unicode(strip_invisible_characters(text))
    if not visible_text or visible_text.isspace():
        raise InvalidInput("the text is empty; give something to remember")
    return visible_text


def validate_field(name: str, value: object) -> str:
    """Return `value` without invisible characters or surrounding whitespace. `name` identifies the field in errors."""
    if not isinstance(value, str):
        raise InvalidInput(f"{name} must be a str, not {type(value).__name__}; pass text")
    if len(value) > MAX_FIELD_CHARACTERS:
        raise TooLarge(
            f"{name} has {len(value):,} characters and the limit is {MAX_FIELD_CHARACTERS:,}; "
            "put long text into the memory itself"
        )
    if not (visible_text := validate_unicode(strip_invisible_characters(value)).strip()):
        raise InvalidInput(f"{name} is empty; give a value or leave it out")
    return visible_text


def validate_labels(name: str, values: Iterable[str] | None) -> tuple[str, ...]:
    """Return the validated tags or groups in `values`, without duplicates. A single string is one label."""
    if isinstance(values, str):
        values = (values,)
    if values is not None and not isinstance(values, Iterable):
        raise InvalidInput(f"{name} must be a list of str, not {type(values).__name__}; pass a list")
    labels: dict[str, None] = {}
    for value in values or ():
        labels[validate_field(f"an entry of {name}", value)] = None
        if len(labels) > MAX_LABEL_COUNT:
            raise TooLarge(f"{name} has more than {MAX_LABEL_COUNT} entries; use fewer")
    return tuple(labels)


def get_origin_flag(origin: str) -> int:
    """Return the event header flag for `origin`. Raise `InvalidInput` if it is neither "user" nor "agent"."""
    if origin not in ("user", "agent"):
        raise InvalidInput('origin must be "user" or "agent"; use "user" only for what a person typed')
    return USER if origin == "user" else 0


def build_unmasked_content(note: Note) -> Content:
    """Validate `note` and return its content, which must be masked before it is stored."""
    if not isinstance(note, Note):
        raise InvalidInput(f"remember_many takes Note objects, not {type(note).__name__}; wrap each text in Note(text)")
    get_origin_flag(note.origin)
    if not isinstance(note.identity, str | None):
        raise InvalidInput(f"identity must be a str, not {type(note.identity).__name__}; pass text")
    validate_unicode(note.identity or "")

    def validate_optional(name: str, value: object) -> str | None:
        return None if value is None or value == "" else validate_field(name, value)

    return Content(
        text=validate_text(note.text),
        scope=validate_field("scope", note.scope),
        type=validate_field("type", note.type),
        tags=validate_labels("tags", note.tags),
        audience=tuple(sorted(validate_labels("audience", note.audience))),
        speaker=validate_optional("speaker", note.speaker),
        thread=validate_optional("thread", note.thread),
        source=validate_optional(
            "source", os.fspath(note.source) if isinstance(note.source, os.PathLike) else note.source
        ),
        at=None if note.at is None else to_microseconds(note.at),
        ttl=None if note.ttl is None else to_seconds(note.ttl),
        imported=note.identity is not None,
    )


def validate_unicode(text: str) -> str:
    """Return `text`. Raise `InvalidInput` if it contains a lone surrogate, as incorrectly decoded input does."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InvalidInput("the text is not valid Unicode; check the encoding that it was read with") from None
    return text
