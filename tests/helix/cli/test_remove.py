import json
import os

from devices import exchange_until_converged, join_new_device, write_revocation
from stores import generate_api_key, open_fake_store, run_helix

from helix import Helix
from helix.audit import Audit
from helix.cli.output import build_tree_prefixes


def remember_texts(*texts, **fields):
    """Store `texts` in $HELIX_HOME using the fake models, and return their ids."""
    with open_fake_store(os.environ["HELIX_HOME"]) as store:
        return [store.remember(text, **fields).id for text in texts]


def test_erase_subject_previews_and_applies_exclusions():
    name_id, email_id, excluded_id, namesake_id = remember_texts(
        "Maria Lopez left", "mail m@acme.example", "Maria Lopez signed", "Maria Garcia"
    )
    assert "Maria Lopez left" in run_helix("about", "Maria Lopez", "--markdown").stdout
    profile = json.loads(run_helix("about", "Maria Lopez", "--also", "m@acme.example", "--json").stdout)
    assert len(profile["memories"]) == 3
    assert run_helix("erase", "--subject", "Maria", "Lopez", "--yes", check=False).returncode == 2
    command = ("erase", "--subject", "Maria Lopez", "m@acme.example", "--exclude", excluded_id[:8])
    declined = run_helix(*command, input="n\n", check=False)
    assert declined.returncode == 1
    assert name_id[:8] in declined.stdout
    assert json.loads(run_helix(*command, "--yes", "--json").stdout)["erased"] == [name_id, email_id]
    assert [memory["id"] for memory in json.loads(run_helix("list", "--json").stdout)] == [excluded_id, namesake_id]


def test_erase_scope_and_source_prompt_only_on_match():
    remember_texts("one", "two", scope="user:1")
    remember_texts("three", source="/notes/a.md")
    assert "Erased 2 memories" in run_helix("erase", "--scope", "user:1", "--yes").stdout
    assert "No memory here matches" in run_helix("erase", "--scope", "user:1").stdout
    assert "Erased 1 memory" in run_helix("erase", "--source", "/notes", input="y\n").stdout
    assert run_helix("erase", "--scope", "a", "--source", "b", check=False).returncode == 2


def test_rescan_purge_and_repeated_consolidate():
    key = generate_api_key(3)
    remember_texts(f"the deploy key is {key}", "the cache is warm now", "the queue is cold now", thread="t")
    assert "Masked: 1 SECRET" in run_helix("rescan").stdout
    assert "original on this device" in run_helix("secrets").stdout
    purged = run_helix("secrets", "purge", input=f"{key}\r\n")
    assert "Rotate" in purged.stdout
    assert key not in purged.stdout + purged.stderr
    assert [secret["in_vault"] for secret in json.loads(run_helix("secrets", "--json").stdout)] == [False]
    assert "Wrote 1 summary" in run_helix("consolidate").stdout
    assert json.loads(run_helix("consolidate", "--json").stdout) == []


def test_erase_pulls_first_and_review_pushes_receipt(tmp_path):
    folder, home = tmp_path / "shared", tmp_path / "b"
    with open_fake_store(os.environ["HELIX_HOME"]) as store:
        store.link(folder)
        models = store._workspace.models.overrides
        with Helix.join(home, folder, store.recovery_key(), name="desktop", models=models) as desktop:
            published = desktop.remember("Maria Lopez left")
            desktop.sync()
            unpublished = desktop.remember("Maria Lopez called")
    erased = run_helix("erase", "--subject", "Maria Lopez", "--yes").stdout
    assert published.id[:8] in erased and "Pending until they sync: desktop (" in erased
    run_helix("--home", str(home), "sync")
    assert "approve erases it permanently" in run_helix("--home", str(home), "review").stdout
    run_helix("--home", str(home), "review", "approve", unpublished.id)
    with Audit(folder) as audit:
        assert audit.erasure().erasures[0].devices[1].status == "confirmed"


def test_list_includes_forgotten_memory_on_request():
    forgotten_id, _ = remember_texts("one", "two")
    run_helix("forget", forgotten_id)
    [line] = run_helix("list", "--forgotten").stdout.splitlines()
    assert line.startswith(forgotten_id[:8]) and line.endswith("one")


def test_tree_prefixes_connect_siblings():
    assert build_tree_prefixes([0, 1, 2, 1, 2, 0]) == ["", "├─ ", "│  └─ ", "└─ ", "   └─ ", ""]


def test_reports_list_revoked_devices_that_may_store_copy(tmp_path):
    with open_fake_store(os.environ["HELIX_HOME"]) as store, join_new_device(store, tmp_path / "laptop") as laptop:
        synced_memory = store.remember("The old login was tulip7-marmot, and the badge E204817")
        exchange_until_converged(store, laptop)
        write_revocation(store, laptop, store.recovery_key())
        unsynced_memory = store.remember("Written once the laptop was lost")
        revoked_id = laptop.device
        assert store.erase(unsynced_memory.id).revoked == ()
        assert store.erase_subject("Maria Lopez", dry_run=True).revoked == (revoked_id,)
        assert store.purge_secret("tulip7-marmot").revoked == (revoked_id,)
        store.set_policy("[patterns]\nBADGE = 'E[0-9]{6}'")
    assert json.loads(run_helix("rescan", "--json").stdout)["revoked"] == [revoked_id]
    assert f"may still hold a copy: laptop ({revoked_id})" in run_helix("erase", synced_memory.id, "--yes").stdout
