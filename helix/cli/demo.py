"""The `demo` command: an end-to-end run on two real devices in a temporary directory."""

import os
import secrets
import string
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from helix.api.store import Helix
from helix.audit import verify
from helix.cli.output import format_short_id
from helix.domain.pluralization import format_count
from helix.domain.types import Note
from helix.events.errors import HelixError
from helix.models.hub import fetch_default_models
from helix.sync.packs import decode_pack


@click.command()
def demo() -> None:
    """Watch two devices remember, mask, summarise, sync, erase and pass an audit. Your own store is not used."""
    fetch_default_models()
    with _create_demo_directory() as root, Helix.open(root / "laptop") as laptop:
        folder = root / "shared"
        token = "ghp" + "_" + "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(36))
        texts = [
            "Maria Lopez moved billing to Postgres 17.",
            f"The deploy job logs in with {token}.",
            "Refunds failed for kenji@tanaka.dev, who is on sick leave.",
        ]
        _print_step_title("The laptop remembers three things, masked before they are stored")
        memories = laptop.remember_many(map(Note, texts))
        for memory in memories:
            _print_indented_text(f"{format_short_id(memory.id)}  {memory.text}")

        _print_step_title("It summarises them")
        summary = laptop.summarize(memory.id for memory in memories)
        _print_indented_text(summary.text)

        _print_step_title("A desktop joins through a shared folder, and asks: which database do we use for invoices?")
        laptop.link(folder)
        with Helix.join(root / "desktop", folder, laptop.recovery_key(), name="desktop") as desktop:
            top_hit = desktop.recall("which database do we use for invoices?", k=1)[0]
            _print_indented_text(f"{format_short_id(top_hit.id)}  {desktop.reveal(top_hit.id)}")
            revealed_text = desktop.reveal(memories[1].id)
            _check_claim(token not in revealed_text, "the name can be revealed there, but the token cannot")

            _print_step_title("The desktop erases the third memory, and the laptop syncs")
            report = desktop.erase(memories[2].id)
            for device in (desktop, laptop, desktop):
                device.sync()
            recomputed = laptop.get(summary.id)
            _print_indented_text(recomputed.text)
            _check_claim(memories[2].id not in recomputed.sources, "the summary was recomputed from what survives")
            _check_claim(
                not _has_body(folder, memories[2].version), f"{report.destroyed} encrypted bodies are destroyed"
            )
            has_pending_erasures = any(member.pending_erasures for member in desktop.devices())
            _check_claim(not has_pending_erasures, "both devices signed a receipt")
            _check_claim(laptop.digest() == desktop.digest(), f"both have the digest {laptop.digest()[:16]}")

        _print_step_title("An auditor checks the folder, without any key")
        event_count = format_count(laptop.status().events, "event")
        _check_claim(verify(folder).ok, f"every signature, link and hash is valid in {event_count}")
        pack_path = max(folder.glob("*.pack"), key=lambda path: path.stat().st_size)
        pack_bytes = pack_path.read_bytes()
        header = decode_pack(pack_bytes).frames[0].raw
        pack_path.write_bytes(pack_bytes.replace(header, header[:-1] + bytes([header[-1] ^ 1])))
        _check_claim(not verify(folder).ok, "with one byte of one header changed, the audit fails")
    click.echo("\nNext: `helix import`, then `helix connect claude-code`.")


@contextmanager
def _create_demo_directory() -> Iterator[Path]:
    """Yield a temporary working directory. The demo's keys are stored there too, never in the user's keyring."""
    with TemporaryDirectory(prefix="helix-demo-") as directory:
        os.environ.update(HELIX_KEYSTORE="file", HELIX_CONFIG=directory)
        previous_directory = Path.cwd()
        os.chdir(directory)  # so that no project's .helix.toml applies
        try:
            yield Path(directory)
        finally:
            os.chdir(previous_directory)


def _has_body(folder: Path, version: str) -> bool:
    """Return whether any pack in `folder` contains the body of the event with id `version`."""
    frames = (frame for path in folder.glob("*.pack") for frame in decode_pack(path.read_bytes()).frames)
    return any(frame.body for frame in frames if frame.id.hex() == version)


def _print_step_title(title: str) -> None:
    click.secho(f"\n{title}", bold=True)


def _print_indented_text(text: str) -> None:
    for line in text.split("\n"):
        click.echo(f"  {line}")


def _check_claim(condition: bool, claim: str) -> None:
    """Print `claim` with a check mark, or raise `HelixError` if `condition` is false."""
    if not condition:
        raise HelixError(f"the demo expected that {claim}; run `helix doctor`, and report this")
    _print_indented_text(f"{click.style('✓', fg='green')} {claim}")
