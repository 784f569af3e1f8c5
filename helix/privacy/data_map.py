"""The data map: which kinds of data cross each boundary under a policy, and how long memories are retained."""

from dataclasses import dataclass

from helix.domain.durations import format_duration
from helix.events.errors import Blocked
from helix.events.placeholders import KINDS_BY_CLASS, SHAREABLE_KINDS
from helix.privacy.policy import BOUNDARIES, Action, Boundary, Policy


@dataclass(frozen=True)
class DataFlow:
    """A group of `kinds` in the class `name` with identical `actions`. `originals` says where those are stored."""

    name: str
    kinds: tuple[str, ...]
    actions: dict[Boundary, Action]
    originals: str


@dataclass(frozen=True)
class DataMap:
    """The effective settings of a policy. `providers` maps each declared one to the reason it is refused, or None."""

    profiles: list[str]
    flows: list[DataFlow]
    retention: list[dict[str, str]]
    providers: dict[str, str | None]
    allowed: list[str]


def build_data_map(policy: Policy) -> DataMap:
    """Return the data map of `policy`."""
    flows = []
    for name, kinds in {**KINDS_BY_CLASS, "custom": tuple(policy.own_kinds)}.items():
        kinds_by_treatment: dict[tuple[tuple[Action, ...], str], list[str]] = {}
        for kind in kinds:
            actions = tuple(policy.action(boundary, kind) for boundary in BOUNDARIES)
            kinds_by_treatment.setdefault((actions, _describe_originals_location(policy, kind)), []).append(kind)
        for (actions, originals), grouped_kinds in kinds_by_treatment.items():
            flows.append(DataFlow(name, tuple(grouped_kinds), dict(zip(BOUNDARIES, actions, strict=True)), originals))
    return DataMap(
        profiles=sorted(policy.profiles),
        flows=flows,
        retention=[{**rule._asdict(), "keep": format_duration(rule.keep)} for rule in sorted(policy.retention)],
        providers={
            name: _get_refusal_reason(policy, name) for name in sorted(provider.name for provider in policy.providers)
        },
        allowed=sorted(policy.allowed),
    )


def _describe_originals_location(policy: Policy, kind: str) -> str:
    action = policy.action("store", kind)
    if action in ("off", "flag"):
        return "in the text"
    if action == "block" or not policy.keeps_original(kind):
        return "not kept"
    return "your devices" if kind in SHAREABLE_KINDS else "this device"


def _get_refusal_reason(policy: Policy, provider: str) -> str | None:
    """Return why `policy` refuses `provider`, without the error's next step, or None if it is allowed."""
    try:
        policy.check_provider(provider)
    except Blocked as error:
        return str(error).rpartition(":")[0]
    return None
