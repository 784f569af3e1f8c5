"""The checks that `doctor` runs. A failed check skips only the checks that depend on it."""

import os
import stat
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Literal

import apsw

from helix.clients.connect import check_connections
from helix.erasure.scrub import describe_pending_scrub
from helix.events.crypto.keystore import get_key_file_path
from helix.events.errors import Damaged, FolderError, HelixError, StorageError
from helix.events.store.database import check_cipher
from helix.events.store.log import RuntimeEnvironment
from helix.health.log_repair import LogRepairResult, repair_log
from helix.maintenance.runner import run_maintenance
from helix.models import hub
from helix.privacy.redactor import Redactor
from helix.projections.index import CorruptIndexError
from helix.storage.home import Home
from helix.storage.model_provider import ModelOverrides, check_embedder
from helix.storage.storage import Storage
from helix.storage.workspace import Workspace
from helix.sync.factory import FolderLocation
from helix.sync.session import list_folder, read_folder_store_id

CheckStatus = Literal["ok", "note", "mended", "failed"]
CheckFinding = tuple[CheckStatus, str]
_MAX_LISTED_ID_COUNT = 20


@dataclass(frozen=True)
class DoctorCheck:
    """One finding. A "note" needs no action now, "mended" reports a repair, and "failed" has the fix in `detail`."""

    name: str
    verdict: CheckStatus
    detail: str


def run_health_checks(home: Home, extra_locations: Iterable[FolderLocation] = ()) -> list[DoctorCheck]:
    """Run every check on `home`, without creating a store or downloading a model.

    A damaged log is repaired from the linked folders and from those at `extra_locations`.
    """
    results: list[DoctorCheck] = []

    def run_check(name: str, check: Callable[[], Iterable[CheckFinding]]) -> bool:
        """Record the findings of `check`, and return whether it finished without raising."""
        try:
            results.extend(DoctorCheck(name, *finding) for finding in check())
        except HelixError as error:
            results.append(DoctorCheck(name, "failed", str(error)))
            return False
        return True

    has_cipher = run_check("cipher", _check_cipher_support)
    run_check("home", lambda: _check_home_location(home))
    if has_cipher and home.has_store() and run_check("keys", lambda: _check_keys(home)):
        run_check("permissions", lambda: _check_permissions(home))
        if run_check("log", lambda: _check_log(home, extra_locations)):
            with closing(Workspace.open_home(home, RuntimeEnvironment(), ModelOverrides(), create=False)) as workspace:
                run_check("index", lambda: _check_index(workspace))
                run_check("policy", lambda: [("ok", "custom" if workspace.policy.to_toml() else "the default")])
                for location in workspace.storage.links.list_locations():
                    run_check("folder", partial(_check_folder, workspace.storage, location))
    run_check("models", _check_models)
    run_check("agents", _check_agents)
    return results


def _check_cipher_support() -> Iterator[CheckFinding]:
    check_cipher()
    yield "ok", f"{vars(apsw)['mc_version']} on SQLite {apsw.sqlite_lib_version()}"


def _check_home_location(home: Home) -> Iterator[CheckFinding]:
    """Raise `StorageError` if `home` is inside a directory that a sync client mirrors."""
    rules = tomllib.loads((Path(__file__).parent / "data" / "synced_folders.toml").read_text(encoding="utf-8"))
    path = home.path.resolve()
    for directory in (path, *path.parents):
        clients = [client for marker, client in rules["markers"].items() if os.path.lexists(directory / marker)]
        clients += [client for glob, client in rules["names"].items() if fnmatchcase(directory.name.lower(), glob)]
        if clients:
            raise StorageError(
                f"the home is inside {directory} ({clients[0]}), where a sync client would corrupt its databases; "
                "move it out, and `helix link` a folder there instead"
            )
    if home.has_store():
        yield "ok", str(home.path)
    else:
        yield "note", f"no store in {home.path} yet; the first write creates one"


def _check_keys(home: Home) -> Iterator[CheckFinding]:
    identity = home.read_identity()
    secrets = home.read_secrets(identity)
    yield "ok", f"in {get_key_file_path(identity.device.hex()) if identity.keystore == 'file' else 'the OS keyring'}"
    if secrets.recovery:
        yield "note", "this device still stores the recovery key; `helix link` prompts you to save it"


def _check_permissions(home: Home) -> Iterator[CheckFinding]:
    if os.name == "nt":
        yield "ok", "the user profile's access rules apply"
        return
    key_file = get_key_file_path(home.read_identity().device.hex())
    private_paths = [home.identity_file, home.log_file, home.index_file, key_file]
    exposed_paths = [path for path in private_paths if path.exists() and stat.S_IMODE(path.stat().st_mode) & 0o077]
    for path in exposed_paths:
        yield "failed", f"other users can access {path}; run `chmod 600` on it"
    if not os.access(home.path, os.W_OK):
        yield "failed", f"{home.path} cannot be written; check its owner"
    elif not exposed_paths:
        yield "ok", "only this user can read the home's files and keys"


def _check_log(home: Home, extra_locations: Iterable[FolderLocation]) -> Iterator[CheckFinding]:
    """Check the integrity of log.db, and repair it if it is damaged."""
    try:
        with closing((log := home.open_log(RuntimeEnvironment(), create=False)).db):
            log.db.check_integrity()
            log.check_kinds_supported()
            event_count = log.get_end_position().position
        yield "ok", f"{event_count:,} events"
        if log.db.read_only_cause:
            yield "failed", log.db.read_only_cause
    except Damaged:
        yield from _describe_log_repair(repair_log(home, extra_locations, RuntimeEnvironment()))
    if home.damaged_log_file.exists():
        yield "note", f"the damaged file is kept as {home.damaged_log_file} until the next erasure"


def _describe_log_repair(result: LogRepairResult) -> Iterator[CheckFinding]:
    recovered_count, pulled_count = result.recovered_event_count, result.pulled_event_count
    yield "mended", f"log.db was damaged: {recovered_count:,} events recovered from it, {pulled_count:,} from folders"
    lost_ids = result.lost_memory_ids
    if lost_ids is None:
        yield "note", "any unsynced memories may be lost; they cannot be listed, as the index is missing or damaged too"
    elif lost_ids:
        id_list = " ".join(memory_id[:8] for memory_id in lost_ids[:_MAX_LISTED_ID_COUNT])
        if len(lost_ids) > _MAX_LISTED_ID_COUNT:
            id_list += " ..."
        yield "note", f"the latest version of {len(lost_ids):,} memories is in no folder and is lost ({id_list})"
    else:
        yield "ok", "no memory was lost"
    if not result.is_vault_complete:
        yield "note", "part of the vault is lost, so some secrets can no longer be revealed"
    for error in result.folder_errors:
        yield "note", f"more events may be recovered once this error is fixed: {error}"


def _check_index(workspace: Workspace) -> Iterator[CheckFinding]:
    """Check the integrity of index.db, rebuild it if it is corrupt, and run pending maintenance."""
    storage = workspace.storage
    verdict: CheckStatus = "ok"
    try:
        storage.index.db.check_integrity()
    except CorruptIndexError:
        storage.index.reset_database()
        verdict = "mended"
    run_maintenance(workspace)
    with storage.read_transaction():
        yield verdict, f"{storage.index.states.count_by_status().get('active', 0):,} visible memories"
    if storage.index.db.in_memory:
        yield "failed", f"{storage.index.path} cannot be written; check its permissions and the free disk space"
    if pending_scrub := describe_pending_scrub(storage):
        yield "failed", pending_scrub


def _check_folder(storage: Storage, location: str) -> Iterator[CheckFinding]:
    folder = storage.links.get_folder(location)
    if read_folder_store_id(folder, list_folder(folder)) != storage.log.store_id:
        raise FolderError(f"{location} now contains another store; run `helix unlink` on it")
    yield "ok", location


def _check_models() -> Iterator[CheckFinding]:
    """Run the embedder and the detectors on a sample, provided that every default model is installed."""
    if missing_names := [model.name for model in hub.DEFAULT_MODELS if not model.is_installed]:
        yield "note", f"to be downloaded on first use: {', '.join(missing_names)}"
        return
    from helix.models.embedder import load_embedder

    check_embedder(load_embedder())
    detected_kinds = {span.kind for span in Redactor().scan("Ask Ngozi Adeyemi, or write to ngozi@adeyemi.dev.")}
    cache_directory = hub.get_model_cache_directory()
    if detected_kinds >= {"PERSON", "EMAIL"}:
        yield "ok", f"working, loaded from {cache_directory}"
    else:
        yield "failed", f"the detectors missed a sample name; delete {cache_directory} to download the models again"


def _check_agents() -> Iterator[CheckFinding]:
    connections = check_connections()
    for connection in connections:
        if connection.problem:
            yield "failed", f"{connection.client}: {connection.problem}"
        elif connection.connected:
            yield "ok", f"{connection.client} is connected"
    if not any(connection.connected or connection.problem for connection in connections):
        yield "note", "no agent is connected; see `helix connect`"
