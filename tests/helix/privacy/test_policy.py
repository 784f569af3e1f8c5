import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helix.events.errors import Blocked, InvalidInput, UpgradeNeeded
from helix.events.placeholders import ALWAYS_MASKED_KINDS, BUILT_IN_KINDS
from helix.privacy.policy import ACTIONS, BOUNDARIES, Policy

FULL_POLICY = """
profiles = ["pci"]
allow = ["Ada"]

[everywhere]
name = "flag"

[tools]
IP = "off"
contact = "block"
custom = "block"

[patterns]
EMPLOYEE_ID = '\\bE\\d{6}\\b'

[[retention]]
scope = "project:*"
keep = "1y"

[[retention]]
type = "episode"
keep = "30 days"

[providers.Acme]
no_training = true
retention = "0d"
"""


def test_default_policy_redacts_all_but_entity_kinds():
    for boundary in BOUNDARIES:
        assert {kind for kind in BUILT_IN_KINDS if Policy().action(boundary, kind) != "redact"} == {"ORG", "PLACE"}
    assert Policy().action("store", "EMPLOYEE_ID") == "redact"
    assert Policy.parse("") == Policy()


def test_kind_overrides_class_and_boundary_overrides_everywhere():
    policy = Policy.parse(FULL_POLICY)
    assert [policy.action("tools", kind) for kind in ("IP", "EMAIL", "EMPLOYEE_ID")] == ["off", "block", "block"]
    assert [policy.action("export", kind) for kind in ("IP", "PERSON")] == ["redact", "flag"]
    assert policy.allowed == {"ada"}
    assert policy.patterns == {"EMPLOYEE_ID": (r"\bE\d{6}\b",)}


def test_shortest_matching_retention_applies():
    policy = Policy.parse(FULL_POLICY)
    assert policy.keep_for("project:shop", "episode") == 30 * 86_400
    assert policy.keep_for("project:shop", "fact") == 365 * 86_400
    assert policy.keep_for("global", "fact") is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[stor]", "did you mean `store`"),
        ("[store]\nEMIAL = 'off'", "did you mean `EMAIL`"),
        ("[store]\nname = 'hide'", "unknown action"),
        ("[store]\nsecret = 'flag'", "always masked"),
        ("[everywhere]\ncard = 'off'", "always masked"),
        ("store = 3", "a table"),
        ("profiles = ['sox']", "unknown profile"),
        ("allow = [3]", "quoted string"),
        ("[patterns]\nX = '('", "not a regular expression"),
        ("[patterns]\nX = 'a*'", "empty text"),
        ("[patterns]\nX = '(a+)+b'", "can hang"),
        ('[patterns]\nX = "\\bE1"', "single quotes"),
        ("[[retention]]\nscope = '*'", "above zero"),
        ("[[retention]]\nkeep = '6M'", "a number and a unit"),
        ("[providers.x]\nbaa = 'yes'", "true or false"),
        ("\npassword = hunter2", "line 2"),
        ("allow = [", "at end of document"),
        ("\r\nallow = [\u201cada\u201d]", "line 2, column 10: retype its left double quotation mark"),
    ],
)
def test_invalid_policy_error_names_cause(text, cause):
    with pytest.raises(InvalidInput, match=cause) as error:
        Policy.parse(text)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("text", ["[clipboard]\nname = 'block'", "[store]\nDNA = 'block'", "profiles = ['new']"])
def test_stored_policy_with_unknown_setting_requires_upgrade(text):
    with pytest.raises(UpgradeNeeded):
        Policy.stored(text)


def test_load_accepts_bom_crlf_and_any_case_but_rejects_utf16(tmp_path):
    path = tmp_path / "policy.toml"
    path.write_bytes(
        FULL_POLICY.replace("[tools]", "[Tools]").replace("block", "BLOCK").replace("\n", "\r\n").encode("utf-8-sig")
    )
    assert Policy.load(path) == Policy.parse(FULL_POLICY)
    path.write_text(FULL_POLICY, encoding="utf-16")
    with pytest.raises(InvalidInput, match="UTF-8"):
        Policy.load(path)


def test_project_policy_tightens_only_explicit_settings(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / ".helix.toml").write_text("[tools]\nEMAIL = 'off'\n[store]\nORG = 'redact'\ncustom = 'block'")
    policy = Policy.parse(FULL_POLICY).for_directory(tmp_path / "src")
    assert policy.action("tools", "EMAIL") == "block"
    assert [policy.action("store", kind) for kind in ("ORG", "PERSON", "EMPLOYEE_ID")] == ["redact", "flag", "block"]
    assert policy.allowed == {"ada"}


@pytest.mark.parametrize("text", ["allow = ['maria']", "[providers.x]\nbaa = true", "[[retention]]\nkeep = '1s'"])
def test_project_policy_rejects_store_only_keys(text):
    with pytest.raises(InvalidInput, match="only tighten"):
        Policy().tightened_by(text)


def test_profile_sets_minimum_action():
    policy = Policy.parse("profiles = ['hipaa']\n[provider]\nname = 'off'")
    assert policy.action("provider", "PERSON") == policy.action("store", "PLACE") == "redact"
    assert policy.keeps_original("CARD")
    assert not Policy.parse(FULL_POLICY).keeps_original("CARD")


@pytest.mark.parametrize(
    ("profile", "guarantees"),
    [
        ("gdpr", ["no_training = true", "retention = '30d'", "region = 'DE'"]),
        ("hipaa", ["no_training = true", "baa = true"]),
        ("pci", ["no_training = true", "retention = '0d'"]),
    ],
)
def test_provider_must_meet_every_profile_requirement(profile, guarantees):
    def build_policy(lines):
        return Policy.parse(f"profiles = ['{profile}']\n[providers.acme]\n" + "\n".join(lines))

    build_policy(guarantees).check_provider("ACME")
    blocked_cases = [(build_policy(set(guarantees) - {guarantee}), "acme") for guarantee in guarantees] + [
        (build_policy(guarantees), name) for name in ("x", None)
    ]
    for policy, name in blocked_cases:
        with pytest.raises(Blocked, match=profile):
            policy.check_provider(name)


@st.composite
def generate_policy(draw):
    def draw_subset(*choices):
        return draw(st.lists(st.sampled_from(choices), unique=True))

    lines = [f"profiles = {draw_subset('gdpr', 'pci', 'strict')}", f"allow = {draw_subset('ada', 'Éa', 'x y')}"]
    patterns = draw_subset("'E[0-9]+'", "'(?i)x\\d'", '"it\'s"')
    lines += [f"[patterns]\nOWN = [{', '.join(patterns)}]"]
    for table in draw_subset("everywhere", "store", "tools"):
        lines += [f"[{table}]", *(f"{key} = 'block'" for key in draw_subset("secret", "SECRET", "CARD"))]
        lines += [
            f"{key} = '{draw(st.sampled_from(ACTIONS))}'" for key in draw_subset("contact", "IP", "ORG", "custom")
        ]
    lines += [f"[[retention]]\nkeep = '{keep}'" for keep in draw_subset("1.5s", "90min", "2w")]
    for name in draw_subset("a", "b"):
        lines += [f"[providers.{name}]", *draw_subset("baa = true", "no_training = true")]
        lines += (
            draw_subset("retention = '0d'", "retention = '9d'")[:1] + draw_subset("region = 'eu'", "region = 'us'")[:1]
        )
    return Policy.parse("\n".join(lines))


@settings(derandomize=True, max_examples=100, deadline=None)
@given(generate_policy(), generate_policy(), generate_policy())
def test_strictest_is_commutative_associative_and_idempotent(first, second, third):
    merged = first.strictest(second)
    assert merged == second.strictest(first)
    assert merged.strictest(third) == first.strictest(second.strictest(third))
    assert first.strictest(first) == first
    assert Policy.parse(first.to_toml()) == first
    assert Policy.parse(merged.to_toml()) == merged
    for boundary in BOUNDARIES:
        for kind in (*BUILT_IN_KINDS, "OWN"):
            ranks = [ACTIONS.index(policy.action(boundary, kind)) for policy in (first, second, merged)]
            assert ranks[2] == max(ranks[:2]) >= 2 * (kind in ALWAYS_MASKED_KINDS)
