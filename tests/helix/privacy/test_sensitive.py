import copy
import json
import pickle
from dataclasses import asdict, dataclass

import pytest

from helix import HelixError, Sensitive
from helix.events.placeholders import PLACEHOLDER_PATTERN


@dataclass
class Form:
    answer: Sensitive


def test_formatting_and_serialization_output_placeholder():
    value = Sensitive("marmalade", "PASSWORD")
    assert PLACEHOLDER_PATTERN.fullmatch(value)[1] == "PASSWORD"
    outputs = [str(value), repr(value), f"{value:>40}", "is " + value, Form(value), json.dumps(asdict(Form(value)))]
    for output in (*outputs, pickle.dumps(Form(value).answer), value.encode(), value.__getstate__() or value):
        assert "marmalade" not in str(output)
        assert value[10:20] in str(output)


def test_reveal_returns_value_after_copy():
    assert copy.deepcopy(Sensitive("marmalade")).reveal() == Sensitive(Sensitive("marmalade")).reveal() == "marmalade"
    assert Sensitive("a") == Sensitive("a") != Sensitive("b")


@pytest.mark.parametrize("arguments", [(b"x",), ("x", "email")])
def test_invalid_arguments_are_rejected(arguments):
    with pytest.raises(HelixError):
        Sensitive(*arguments)
