import json
import secrets
from base64 import b64encode
from dataclasses import dataclass
from datetime import date

import pytest

from helix import Sensitive
from helix.events.errors import Blocked, InvalidInput
from helix.events.placeholders import PLACEHOLDER_PATTERN
from helix.privacy.guard import Guard
from helix.privacy.policy import Policy

EMAIL = "ines.okafor@fastmail.com"


def test_mask_preserves_json_structure():
    @dataclass
    class Row:
        note: str
        day: date

    value = {EMAIL: [Row(f"cc {EMAIL}", date(2026, 1, 2))], "card": 4539_1488_0343_6467, "rest": (1, 2.5, True, None)}
    masked = Guard("provider").mask(value)
    key = next(iter(masked))
    assert key.startswith("‹EMAIL:")
    assert masked[key] == [{"note": f"cc {key}", "day": "2026-01-02"}]
    assert masked["card"].startswith("‹CARD:")
    assert masked["rest"] == (1, 2.5, True, None)
    assert EMAIL in value


def test_key_identifies_sensitive_value():
    masked = Guard("provider").mask({"db": {"password": "tulip-garden7", "host": "localhost"}, "x": Sensitive("plum")})
    assert "tulip" not in json.dumps(masked)
    assert masked["db"]["host"] == "localhost"
    assert type(masked["x"]) is str


def test_name_value_pair_identifies_sensitive_value():
    value = {"env": [{"Name": "DB_PASSWORD", "Value": "tulip-garden7"}], "form": [("password", "maple-harbour3")]}
    masked = Guard("provider").mask(value)
    assert masked["env"][0]["Value"].startswith("‹PASSWORD:")
    assert masked["form"][0][1].startswith("‹PASSWORD:")


def test_mask_preserves_protocol_fields():
    call_id = "call_" + "Zq81LmT4vXw92KdPa7RbN3cE"
    function = {"name": "send_email", "arguments": "{}"}
    request = {
        "model": "claude-sonnet-4-5",
        "messages": [
            {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]},
            {"role": "tool", "tool_call_id": call_id, "content": "done"},
        ],
        "max_tokens": 1024,
    }
    assert Guard("provider").mask(request) == request


def test_off_flag_and_block_actions():
    policy = Policy.parse("[store]\nEMAIL = 'off'\n[tools]\nEMAIL = 'flag'\n[export]\nEMAIL = 'block'")
    for boundary, flagged in (("store", {}), ("tools", {"EMAIL": 1})):
        guard = Guard(boundary, policy)
        assert (guard.mask(EMAIL), guard.flagged) == (EMAIL, flagged)
    with pytest.raises(Blocked, match="EMAIL at the export boundary") as error:
        Guard("export", policy).mask([{"to": EMAIL}])
    assert EMAIL not in str(error.value)


def test_mask_rejects_uncheckable_values():
    cycle = []
    cycle.append(cycle)
    for value in (cycle, iter([EMAIL]), {"body": EMAIL.encode()}, {EMAIL: 1, EMAIL.upper(): 2}):
        with pytest.raises(InvalidInput):
            Guard("provider").mask(value)


def test_key_identifies_person_name_but_not_tool_name():
    masked = Guard("provider").mask({"lastName": "Stone", "full_name": "أحمد حسن", "name": "Glob"})
    assert [value[:8] for value in masked.values()] == ["‹PERSON:", "‹PERSON:", "Glob"]


def test_collection_key_identifies_nested_secrets():
    masked = Guard("provider").mask({"secrets": {"mailer": secrets.token_hex(16), "region": "eu-west-1"}})
    assert masked["secrets"]["region"] == "eu-west-1"
    assert masked["secrets"]["mailer"].startswith("‹SECRET:")


@pytest.mark.parametrize("command", ["mysql -u root -p@@ shop", "sshpass -p @@ ssh box", "curl -u ci:@@ localhost"])
def test_argument_list_is_scanned_as_command_line(command):
    masked = Guard("tools").mask({"command": command.replace("@@", "marmalade").split()})
    assert PLACEHOLDER_PATTERN.sub("@@", " ".join(masked["command"])) == command


def test_images_and_opaque_reasoning_pass_only_provider_boundary():
    image, signature = (b64encode(prefix + secrets.token_bytes(300)).decode() for prefix in (b"\x89PNG\r\n\x1a\n", b""))
    blocks = [{"url": f"data:image/png;base64,{image}"}, {"data": image}, {"type": "thinking", "signature": signature}]
    assert Guard("provider").mask(blocks) == blocks
    assert all("‹SECRET:" in str(block) for block in Guard("telemetry").mask(blocks[1:]))
    assert signature not in str(Guard("provider").mask({"type": "webhook", "signature": signature}))
