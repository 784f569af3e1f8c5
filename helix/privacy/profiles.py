"""Compliance profiles, and the check of a provider's declaration against them."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from helix.domain.durations import format_duration, parse_duration
from helix.events.placeholders import KINDS_BY_CLASS


@dataclass(frozen=True)
class ProviderDeclaration:
    """The guarantees that the user declares for a model provider. An omitted guarantee counts as not given."""

    name: str
    no_training: bool = False
    retention: float | None = None
    baa: bool = False
    region: str | None = None

    def merge_weakest_guarantees(self, other: ProviderDeclaration) -> ProviderDeclaration:
        """Return a declaration with only the guarantees that both this one and `other` give."""
        return ProviderDeclaration(
            self.name,
            self.no_training and other.no_training,
            None if self.retention is None or other.retention is None else max(self.retention, other.retention),
            self.baa and other.baa,
            self.region if self.region == other.region else None,
        )


@dataclass(frozen=True)
class ComplianceProfile:
    """A named set of requirements for masking, originals and providers."""

    redacted_kinds: frozenset[str]
    kinds_without_originals: frozenset[str]
    requires_no_training: bool
    requires_baa: bool
    max_retention_seconds: float | None
    allowed_regions: tuple[str, ...]

    def list_unmet_requirements(self, provider: ProviderDeclaration) -> list[str]:
        """Return the requirements that `provider` does not meet, in the terms of a policy document."""
        requirements = []
        if self.requires_no_training and not provider.no_training:
            requirements.append("no_training = true")
        if self.requires_baa and not provider.baa:
            requirements.append("baa = true")
        if self.max_retention_seconds is not None and (
            provider.retention is None or provider.retention > self.max_retention_seconds
        ):
            requirements.append(f"a retention of at most {format_duration(self.max_retention_seconds)}")
        if self.allowed_regions and provider.region not in self.allowed_regions:
            requirements.append(f'a region such as "{self.allowed_regions[0]}"')
        return requirements


@cache
def load_profiles() -> dict[str, ComplianceProfile]:
    """Return every profile in `data/profiles.toml`, by name."""
    import tomllib

    tables = tomllib.loads((Path(__file__).parent / "data" / "profiles.toml").read_text("utf-8"))
    return {
        name: ComplianceProfile(
            redacted_kinds=frozenset(
                kind for class_name in table.get("redact", ()) for kind in KINDS_BY_CLASS[class_name]
            ),
            kinds_without_originals=frozenset(table.get("no_originals", ())),
            requires_no_training=table.get("no_training", False),
            requires_baa=table.get("baa", False),
            max_retention_seconds=parse_duration(table["max_retention"]) if "max_retention" in table else None,
            allowed_regions=tuple(table.get("regions", ())),
        )
        for name, table in tables.items()
    }
