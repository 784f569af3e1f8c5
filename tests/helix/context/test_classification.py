import pytest

from helix.context.classification import extract_rule_text, is_objection


@pytest.mark.parametrize(
    "turn",
    [
        "No, keep it in Postgres.",
        "That’s wrong, the port is 8443",
        "hmm, that didn't work",
        "Use pnpm instead",
        "We can't use Redis here.",
        "不对，应该用队列",
    ],
)
def test_objection_is_detected(turn):
    assert is_objection(turn)


@pytest.mark.parametrize("turn", ["Now add tests", "No problem, thanks", "Don't forget the README", "Node 22 is fine"])
def test_ordinary_turn_is_not_an_objection(turn):
    assert not is_objection(turn)


def test_rule_is_extracted_from_long_prompt():
    prompt = "Build the settings page. " * 20 + "Never use inline styles. Should we always test it? Then ship it."
    assert extract_rule_text(prompt) == "Never use inline styles."


@pytest.mark.parametrize("turn", ["no, wrong", "I don't understand the error", "Add a footer to the page"])
def test_context_dependent_turn_is_not_a_rule(turn):
    assert not extract_rule_text(turn)


@pytest.mark.parametrize(
    ("turn", "is_rule"),
    [
        ("We must use pnpm here.", True),
        ("Use pnpm, never npm.", True),
        ("In this repo we squash commits.", True),
        ("Use tabs everywhere.", True),
        ("Our convention is one class a file.", True),
        ("You must have missed a file.", False),
        ("I ran it twice, never worked.", False),
        ("Use a table for the prices.", False),
    ],
)
def test_rule_detection_without_leading_keyword(turn, is_rule):
    assert bool(extract_rule_text(turn)) == is_rule
