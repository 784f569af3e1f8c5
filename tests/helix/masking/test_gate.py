import asyncio
import inspect
import json
import subprocess
import sys
import traceback

import pytest
from stores import generate_api_key, generate_card_number

from helix import Helix, Sensitive
from helix.events.errors import Blocked, DetectorFailed, InvalidInput
from helix.events.placeholders import find_placeholders
from helix.privacy.redactor import Redactor
from helix.storage.model_provider import ModelOverrides

EMAIL = "ines.okafor@fastmail.com"
OTHER_EMAIL = "t.brandt@posteo.de"


def read_conversation_values(store):
    with store._storage.log.db.read_transaction() as connection:
        return {value for (value,) in connection.execute("SELECT value FROM conversations") if value}


def test_unmask_restores_names_and_only_revealed_secrets(store):
    gate, key = store.outbound(), generate_api_key()
    message = {"messages": [{"role": "user", "content": f"Maria Lopez ({EMAIL}) uses {key}"}]}
    masked = gate.mask(message)
    assert not any(value in json.dumps(masked) for value in ("Maria", EMAIL, key))
    assert gate.mask(masked) == masked
    assert gate.unmask(masked)["messages"][0]["content"].startswith(f"Maria Lopez ({EMAIL}) uses ‹SECRET:")
    assert gate.unmask(masked, reveal={"SECRET"}) == message
    assert read_conversation_values(store) == set()


def test_unmask_ignores_placeholders_that_the_gate_did_not_issue(store):
    stored = store.remember(f"Invoices go to {EMAIL}").text
    other_thread_placeholder = store.outbound("other").mask(OTHER_EMAIL)
    gate = store.outbound("mine")
    assert gate.unmask(gate.mask(stored + other_thread_placeholder)) == stored + other_thread_placeholder
    assert EMAIL not in gate.context("invoices")
    assert gate.unmask(stored) == f"Invoices go to {EMAIL}"


def test_views_share_neither_thread_nor_context(store):
    store.remember(f"Invoices go to {OTHER_EMAIL}", scope="user:a")
    masked = store.view("user:a").outbound("chat").mask(EMAIL)
    gate = store.view("user:b").outbound("chat")
    assert gate.unmask(masked) == masked
    assert not find_placeholders(gate.context("invoices"))


def test_unmask_stream_handles_any_chunk_boundary(store):
    gate = store.outbound()
    reply = f"‹a› {gate.mask(EMAIL)}{gate.mask(OTHER_EMAIL)} ‹EMAIL:0"
    for chunk_size in range(1, len(reply)):
        chunks = [None, *(reply[offset : offset + chunk_size] for offset in range(0, len(reply), chunk_size))]
        assert "".join(gate.unmask_stream(chunks)) == f"‹a› {EMAIL}{OTHER_EMAIL} ‹EMAIL:0"
    assert next(gate.unmask_stream(iter(["now ‹EM", 1]))) == "now "

    async def generate_chunks():
        for character in reply:
            yield character

    async def read_stream():
        return "".join([text async for text in gate.unmask_stream(generate_chunks())])

    assert asyncio.run(read_stream()) == gate.unmask(reply)


def test_unmasking_a_stored_secret_logs_a_reveal_event(store):
    key, gate = generate_api_key(), store.outbound()
    memory = store.remember(f"The deploy token is {key}")
    context = gate.context("deploy token")
    assert key not in gate.unmask(context)
    assert not store._storage.log.get_events_by_kind("reveal")
    assert key in gate.unmask(context, reveal={"SECRET"})
    assert [event.memory.hex() for event in store._storage.log.get_events_by_kind("reveal")] == [memory.id]


@pytest.mark.parametrize("ensure_ascii", [False, True])
def test_unmask_escapes_originals_in_json_text(store, ensure_ascii):
    gate = store.outbound()
    arguments = json.dumps({"p": gate.mask(Sensitive('a"b\\', "PASSWORD"))}, ensure_ascii=ensure_ascii)
    assert json.loads(gate.unmask({"arguments": arguments}, reveal={"PASSWORD"})["arguments"]) == {"p": 'a"b\\'}


def test_thread_resumes_in_another_process():
    with Helix.open() as store:
        masked = store.outbound("ticket 7").mask(f"write to {EMAIL}")
    code = "import sys, helix; print(helix.Helix.open().outbound('ticket 7').unmask(sys.argv[1]))"
    assert subprocess.check_output([sys.executable, "-c", code, masked], text=True).strip() == f"write to {EMAIL}"
    assert not any(EMAIL.encode() in path.read_bytes() for path in store.home.iterdir())


@pytest.mark.parametrize("thread", [None, "chat"])
@pytest.mark.parametrize("stored_first", [True, False])
def test_unmask_skips_only_erased_values(store, thread, stored_first):
    gate = store.outbound(thread)
    if stored_first:
        store.remember(f"Invoices go to {EMAIL}")
        gate.context("invoices")
    erased, other = gate.mask([EMAIL, OTHER_EMAIL])
    store.erase(store.remember(f"Invoices go to {EMAIL}").id)
    assert gate.unmask([erased, other]) == [erased, OTHER_EMAIL]
    assert EMAIL not in read_conversation_values(store)


def test_erase_subject_clears_conversation_only_values(store):
    masked = store.outbound("chat").mask(EMAIL)
    store.erase_subject(EMAIL)
    assert store.outbound("chat").unmask(masked) == masked
    assert read_conversation_values(store) == set()


def test_thread_expires_a_week_after_last_use_or_on_close(store, clock):
    idle_gate, active_gate = store.outbound("idle"), store.outbound("busy")
    masked = [idle_gate.mask(EMAIL), active_gate.mask(OTHER_EMAIL)]
    clock.advance(5)
    active_gate.mask("still here")
    clock.advance(5)
    assert [idle_gate.unmask(masked[0]), active_gate.unmask(masked[1])] == [masked[0], OTHER_EMAIL]
    store.remember("Any write runs maintenance")
    assert read_conversation_values(store) == {OTHER_EMAIL}
    store.outbound("busy").close()
    assert active_gate.unmask(masked[1]) == masked[1]


def test_pci_profile_requires_declared_provider_and_stores_no_card(store):
    earlier_gate = store.outbound()
    store.set_policy("profiles = ['pci']\n[providers.acme]\nno_training = true\nretention = '0d'")
    for blocked_call in (store.outbound, lambda: store.outbound(provider="other"), lambda: earlier_gate.mask("hello")):
        with pytest.raises(Blocked, match="pci"):
            blocked_call()
    assert store.outbound("chat", "acme").mask(f"card {generate_card_number(1)}").startswith("card ‹CARD:")
    assert read_conversation_values(store) == set()


def test_known_values_are_masked_without_context(store):
    store.remember("DB_PASSWORD=tulip-garden-77x")
    gate = store.outbound()
    gate.mask({"password": "maple-harbour-31q"})
    assert len(find_placeholders(gate.mask("try tulip-garden-77x or maple-harbour-31q"))) == 2


def test_tool_receives_originals_of_revealed_kinds_only(store):
    gate, key, calls = store.outbound(), generate_api_key(), []
    email, secret = gate.mask([EMAIL, key])

    @gate.tool(reveal={"EMAIL"})
    def send_email(to, *args, sink=None, **options):
        """Send it."""
        calls.append((to, args, sink, options))
        return {"sent": to, "cc": OTHER_EMAIL}

    result = send_email([email], secret, key, sink=sys.stdout, copy={"to": email})
    assert calls == [([EMAIL], (secret, secret), sys.stdout, {"copy": {"to": EMAIL}})]
    assert result["sent"] == [email]
    assert gate.unmask(result["cc"]) == OTHER_EMAIL != result["cc"]
    assert (send_email.__doc__, next(iter(inspect.signature(send_email).parameters))) == ("Send it.", "to")


def test_password_echoed_by_tool_is_masked_again(store):
    gate = store.outbound()
    password = gate.mask(Sensitive("marmalade", "PASSWORD"))
    echo = gate.tool(reveal={"PASSWORD"})(lambda value: f"{len(value)} letters in {value}")
    assert echo(password) == f"9 letters in {password}"


class KeywordOnlyError(Exception):
    def __init__(self, *, user):
        super().__init__(f"no {user}")


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("make_error", "expected_type_name"),
    [(KeyError, "KeyError"), (lambda user: KeywordOnlyError(user=user), "HelixError")],
)
def test_tool_exception_is_masked_and_unchained(store, is_async, make_error, expected_type_name):
    gate = store.outbound()
    email = gate.mask(EMAIL)

    def find_user(to):
        raise make_error(to) from OSError(to)

    async def find_user_async(to):
        find_user(to)

    tool = gate.tool(reveal={"EMAIL"})(find_user_async if is_async else find_user)
    with pytest.raises(Exception, match=email) as error_info:
        asyncio.run(tool(email)) if is_async else tool(email)
    assert error_info.typename == expected_type_name
    assert error_info.value.__context__ is error_info.value.__cause__ is None
    assert EMAIL not in "".join(traceback.format_exception(error_info.value))


def test_blocked_tool_call_returns_a_message(store):
    gate, calls = store.outbound(), []
    email = gate.mask(EMAIL)
    send_email = gate.tool(reveal={"EMAIL"})(lambda to: calls.append(to))
    assert "is not a value from this conversation" in send_email("‹EMAIL:0123456abc›")
    store.set_policy("[tools]\ncontact = 'block'")
    assert send_email(email) == send_email(EMAIL)
    assert send_email(email).startswith("Blocked, so the tool was not called: the policy blocks EMAIL")
    assert calls == []
    assert gate.tool(lambda: EMAIL)().startswith("The tool ran, and its output is withheld")


def test_invalid_arguments_are_rejected_immediately(store):
    gate = store.outbound()
    for invalid_call in (
        lambda: gate.tool(reveal={"EMAILS"}),
        lambda: gate.tool(lambda: (yield)),
        lambda: store.outbound(""),
    ):
        with pytest.raises(InvalidInput):
            invalid_call()


class RecordingRedactor(Redactor):
    """Records the `names` argument of each `detect` call, and fails on a text that contains "boom"."""

    names_arguments = []  # noqa: RUF012

    def detect(self, texts, *, names=True):
        self.names_arguments.append(names)
        if any("boom" in text for text in texts):
            raise DetectorFailed("a detector failed")
        return super().detect(texts, names=names)


def test_detector_failure_leaks_no_value():
    with (
        Helix.open(models=ModelOverrides(detector=RecordingRedactor)) as store,
        pytest.raises(DetectorFailed) as error_info,
    ):
        store.outbound().tool(lambda: int(f"boom {EMAIL}"))()
    assert EMAIL not in "".join(traceback.format_exception(error_info.value))


def test_stored_text_skips_name_model_unless_a_policy_left_names_unmasked():
    with Helix.open(models=ModelOverrides(detector=RecordingRedactor)) as store:
        text = store.remember("Tom Brandt owns search").text
        RecordingRedactor.names_arguments.clear()
        assert store.guard("tools").mask(text, stored=True) == text
        assert RecordingRedactor.names_arguments == [False]
        store.set_policy("[store]\nname = 'off'")
        text = store.remember("Maria Lopez owns billing").text
        store.set_policy("")
        assert "Maria" in text
        assert "Maria" not in store.guard("tools").mask(text, stored=True) + store.outbound().context("billing")


def test_json_string_stays_valid_and_round_trips(store):
    gate = store.outbound()
    arguments = {"author": "José García", "password": 'tulip"garden7', "card": 4539_1488_0343_6467, "count": -2}
    masked = gate.mask({"arguments": json.dumps(arguments)})["arguments"]
    assert [str(value)[0] for value in json.loads(masked).values()] == ["‹", "‹", "‹", "-"]
    restored = json.loads(gate.unmask(masked, reveal={"PASSWORD", "CARD"}))
    assert restored == arguments | {"card": str(arguments["card"])}


@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_unmask_stream_escapes_originals_in_json(store, ensure_ascii):
    gate, address = store.outbound(), "12 Baker Street\nLondon NW1 6XE"
    reply = json.dumps({"to": gate.mask(address), "path": "a\\u2"}, ensure_ascii=ensure_ascii)
    assert json.loads("".join(gate.unmask_stream(iter(reply)))) == {"to": address, "path": "a\\u2"}
