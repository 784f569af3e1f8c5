import json
import os
from pathlib import Path

from stores import generate_api_key, run_helix

from helix import Helix

EMAIL = "ines.okafor@fastmail.com"


def test_redact_and_policy_do_not_create_store():
    key = generate_api_key()
    masked = run_helix("redact", input=f"token {key}\nok\n").stdout
    assert masked.startswith("token ‹SECRET:")
    assert masked.endswith("›\nok\n")
    assert run_helix("policy").stdout.split("\n")[1].split() == ["secret", *["redact"] * 5, "this", "device"]
    assert not Path(os.environ["HELIX_HOME"]).exists()


def test_policy_set_applies_to_show_data_map_and_redact():
    Path("p.toml").write_text(
        "profiles = ['pci']\n[export]\nEMAIL = 'flag'\n[patterns]\nSTAFF = 'E\\d{6}'\n[providers.x]"
    )
    assert "Provider x: refused" in run_helix("policy", "set", "p.toml").stdout
    assert "STAFF = 'E\\d{6}'" in run_helix("policy", "show").stdout
    flows = {flow["kinds"][0]: flow for flow in json.loads(run_helix("policy", "--json").stdout)["flows"]}
    assert (flows["CARD"]["originals"], flows["EMAIL"]["actions"]["export"]) == ("not kept", "flag")
    result = run_helix("redact", input=f"{EMAIL} is E123456")
    assert result.stdout.startswith(f"{EMAIL} is ‹STAFF:")
    assert "1 EMAIL" in result.stderr

    Path(".helix.toml").write_text("[export]\ncontact = 'block'")
    result = run_helix("redact", input=EMAIL, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert "blocks EMAIL" in result.stderr


def test_invalid_policy_file_prints_one_line_error():
    Path("p.toml").write_text("[store]\nsecret = 'off'")
    Path("empty.toml").touch()
    for name, expected_error in (
        ("p.toml", "always masked"),
        ("empty.toml", "is empty"),
        ("absent.toml", "cannot read"),
    ):
        result = run_helix("policy", "set", name, check=False)
        assert (result.returncode, result.stderr.count("\n")) == (1, 1)
        assert expected_error in result.stderr


def test_allow_repairs_old_memories():
    with Helix.open() as store:
        memory = store.remember("Ask Maria Lopez before a deploy")
        assert "Maria" not in memory.text
        assert json.loads(run_helix("policy", "allow", "Maria Lopez", "--json").stdout)["repaired"] == 1
        assert store.get(memory.id).text == "Ask Maria Lopez before a deploy"
