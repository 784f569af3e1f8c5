import asyncio
import json
from collections import deque, namedtuple
from dataclasses import dataclass
from pathlib import PurePosixPath
from types import MappingProxyType, SimpleNamespace

import msgspec
import pydantic
import pytest

from helix.events.errors import TooLarge

EMAIL = "ines.okafor@fastmail.com"
PASSWORD = "marmaladesky"


@dataclass(frozen=True, slots=True)
class FrozenRecord:
    to: object
    password: str = ""


class Model(pydantic.BaseModel, frozen=True):
    to: str
    password: str = ""


class Struct(msgspec.Struct, frozen=True):
    to: str
    password: str = ""


RECORD_TYPES = [FrozenRecord, Model, Struct, SimpleNamespace, namedtuple("Row", "to password", defaults=[""])]
CONTAINER_FACTORIES = [
    *RECORD_TYPES,
    lambda to: {to},
    lambda to: deque([to]),
    lambda to: PurePosixPath(to),
    lambda to: MappingProxyType({"to": to}),
    lambda to: [FrozenRecord(Model(to=to))],
]


@pytest.mark.parametrize("make_container", CONTAINER_FACTORIES)
def test_values_nested_in_arguments_pass_the_tools_boundary(store, make_container):
    gate, received_arguments = store.outbound(), []
    placeholder, argument = gate.mask(EMAIL), make_container(to=EMAIL)
    gate.tool(lambda value: received_arguments.append(value))(argument)
    gate.tool(reveal={"EMAIL"})(lambda value: received_arguments.append(value))(make_container(to=placeholder))
    assert received_arguments == [make_container(to=placeholder), make_container(to=EMAIL)]
    assert argument == make_container(to=EMAIL)
    store.set_policy('[tools]\nEMAIL = "block"')
    assert gate.tool(lambda value: "ran")(argument).startswith("Blocked")


@pytest.mark.parametrize("record_type", RECORD_TYPES)
def test_result_field_name_identifies_a_password(store, record_type):
    result = store.outbound().tool(lambda: record_type(to="ops", password=PASSWORD))()
    assert result["to"] == "ops"
    assert result["password"].startswith("‹PASSWORD:")


def test_self_and_records_without_sensitive_values_are_not_copied(store):
    gate, plain_record = store.outbound(), FrozenRecord(["ops"])

    @dataclass
    class Mailer:
        sender: str

        @gate.tool
        def check_identity(self, options):
            return self is mailer and options is plain_record

    mailer = Mailer(EMAIL)
    assert mailer.check_identity(plain_record) is True


def test_cyclic_argument_is_rejected(store):
    cyclic_value = SimpleNamespace()
    cyclic_value.self_reference = cyclic_value
    with pytest.raises(TooLarge):
        store.outbound().tool(lambda value: None)(cyclic_value)


@pytest.mark.parametrize(
    "value",
    [
        {"password": PASSWORD + "\n"},
        {"password": "\n " + PASSWORD + "\r\n"},
        {"password": "a\"b'c" + PASSWORD},
        {"password": {"old": PASSWORD, "new": PASSWORD + "s"}},
        {"command": ["mysql", "--password", PASSWORD]},
    ],
)
def test_key_identifies_a_password_in_any_value_shape(store, value):
    assert PASSWORD not in json.dumps(store.outbound().mask(value))


def test_schema_and_ordinary_flags_are_not_masked(store):
    value = {"password": {"type": "string"}, "command": ["login", "--password-stdin", "--format", "table"]}
    assert store.outbound().mask(value) == value


def test_exit_message_is_masked_and_exit_code_is_preserved(store):
    gate = store.outbound()

    @gate.tool(reveal={"EMAIL"})
    def exit_process(code):
        raise SystemExit(code)

    for code in (gate.mask(EMAIL), 2):
        with pytest.raises(SystemExit) as error_info:
            exit_process(code)
        assert error_info.value.code == code


def test_async_callable_object_can_be_a_tool(store):
    class Lookup:
        async def __call__(self):
            return EMAIL

    assert asyncio.run(store.outbound().tool(Lookup())()).startswith("‹EMAIL:")
