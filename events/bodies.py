"""The plaintext types of encrypted event bodies. Decoders ignore unknown fields."""

from collections.abc import Iterator

from msgspec import Struct

from helix.events.placeholders import find_placeholders


class Content(Struct, frozen=True, omit_defaults=True, gc=False):
    """The body of an `ingest` or a `derive`. Every string in it is masked."""

    text: str
    scope: str = "global"
    type: str = "fact"
    tags: tuple[str, ...] = ()
    audience: tuple[str, ...] = ()
    speaker: str | None = None
    thread: str | None = None
    source: str | None = None
    at: int | None = None  # microseconds since 1970; the header's time when absent
    ttl: float | None = None  # seconds from the header's time
    entities: tuple[tuple[str, str], ...] = ()  # (kind, name) of detected entities that the policy left unmasked
    flagged: tuple[str, ...] = ()  # kinds that the policy only flags
    suspicion: str | None = None  # why the injection screen flagged the text
    imported: bool = False  # the content comes from the imported item that the memory id is derived from
    cites: tuple[bytes, ...] = ()  # for each line of a summary, the id of its source memory

    def iter_strings(self) -> Iterator[str]:
        """Yield the text and every field that can contain a placeholder."""
        yield from (self.text, self.scope, self.type, *self.tags, *self.audience)
        yield from filter(None, (self.speaker, self.thread, self.source))

    def list_placeholders(self) -> list[str]:
        """Return every placeholder in the text and the fields, including duplicates."""
        return find_placeholders("\n".join(self.iter_strings()))


class RedactBody(Struct, frozen=True, omit_defaults=True, gc=False):
    """The body of a `redact`. In a re-mask, `content` replaces the version's original body."""

    detectors: str
    originals: dict[str, str] = {}  # by placeholder; only the shareable kinds
    content: Content | None = None


class PolicyBody(Struct, frozen=True):
    """The body of a `policy`."""

    toml: str


class EnrollmentBody(Struct, frozen=True):
    """The body of an `enrol`."""

    name: str


class SubjectBody(Struct, frozen=True):
    """The body of a subject's `erase`: each identifier as keyed tokens, and the ids of the excluded memories."""

    identifiers: tuple[tuple[str, ...], ...]
    excluded: tuple[bytes, ...] = ()


Body = Content | RedactBody | PolicyBody | EnrollmentBody | SubjectBody
BODY_TYPES_BY_KIND: dict[str, type[Body]] = {
    "ingest": Content,
    "derive": Content,
    "redact": RedactBody,
    "policy": PolicyBody,
    "enrol": EnrollmentBody,
    "erase": SubjectBody,
}
