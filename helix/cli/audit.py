"""The `audit` commands, which check a shared folder, a .dna file or this home's log."""

import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from helix.cli.audit_output import print_erasure_check, print_log, print_replay, print_verification
from helix.cli.options import add_common_options, get_selected_home, groups_option, open_store
from helix.cli.output import print_json, sanitize_output, show_progress
from helix.events.errors import HelixError, InvalidInput
from helix.events.filesystem import expand_user_path, write_file_atomically
from helix.events.open_files import open_file

if TYPE_CHECKING:
    from helix.api.store import Helix
    from helix.audit import Audit

_DEFAULT_REPORT_FILE_NAME = "helix-report.html"
_COMMON_PREFIX_BYTES = 15  # all checkpoints start with the same bytes, and so do all reports


def _add_audit_options[F: Callable[..., Any]](command: F) -> F:
    """Add the target argument and the options that all audit commands share."""
    options: list[Callable[[F], F]] = [
        add_common_options,
        click.option("--checkpoint", metavar="FILE", help="A checkpoint whose events the copy must contain."),
        click.option("--expect-store", metavar="ID", help="The store id that the copy must have."),
        click.argument("target", metavar="[FOLDER or FILE.dna]", required=False),
    ]
    for option in options:
        command = option(command)
    return command


def _open_audit(target: str | None, store: Helix | None = None, **expectations: Any) -> Audit:
    """Audit `target`, or this home's log if it is None. The audit is closed when the command ends.

    The home is opened only if `target` is None, and its keys are used for a `target` only if `store` is passed.
    `expectations` are the values of `--checkpoint` and `--expect-store`.
    """
    from helix.audit import Audit

    if target is None:
        store = store or _open_member_store()
    with show_progress("Checking", "bytes") as progress:
        if store:
            auditor = store.audit(target, progress=progress, **expectations)
        else:
            auditor = Audit(target or "", progress=progress, **expectations)
    return click.get_current_context().with_resource(auditor)


def _open_member_store() -> Helix:
    """Open the selected store. If there is none, raise `InvalidInput` with the alternatives for an audit."""
    from helix.api.homes import has_store, resolve_home_path

    if not has_store(home := get_selected_home()):
        raise InvalidInput(
            f"there is no store in {resolve_home_path(home)}; pass a shared folder, a .dna file or --home"
        )
    return open_store()


def _report_verification_and_exit(auditor: Audit) -> None:
    """Exit with the verification's code, so that output from a copy that fails it never has exit code 0."""
    if not (verification := auditor.verify()).ok:
        click.echo(f"helix: the copy does not verify ({verification.outcome}); see `helix audit verify`", err=True)
    sys.exit(verification.exit_code)


def _validate_output_path(file: str, target: str | None) -> Path:
    """Return `file` as a path. Raise `InvalidInput` if it is a directory or is inside `target`."""
    path = expand_user_path(file)
    if path.is_dir():
        raise InvalidInput(f"{path} is a directory; pass a file name to --output")
    if target is not None and path.resolve().is_relative_to(expand_user_path(target).resolve()):
        raise InvalidInput("an audit never writes inside its target; choose another --output")
    return path


def _write_output_file(path: Path, text: str) -> None:
    """Write `text` to `path`. A non-empty file is replaced only if it is the same kind of output."""
    data = text.encode()
    try:
        if path.exists() and path.stat().st_size:
            with open_file(path) as file:
                if not data.startswith(file.read(_COMMON_PREFIX_BYTES)):
                    raise InvalidInput(f"{path} exists and is a different kind of file; choose another --output")
        write_file_atomically(path, data, mode=0o666)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be written ({error.strerror}); choose another --output") from None


@click.group()
def audit() -> None:
    """Check a shared folder or a .dna file without a key. With no argument, check this home's log.

    The exit code is 0 only if the check passes. Codes from 10 up identify the finding, and 1 means that the check
    could not run.
    """


@audit.command()
@_add_audit_options
def verify(target: str | None, as_json: bool, **expectations: Any) -> None:
    """Check every signature, link, enrolment, revocation and body."""
    verification = _open_audit(target, **expectations).verify()
    if as_json:
        print_json(verification)
    else:
        print_verification(verification)
    sys.exit(verification.exit_code)


@audit.command()
@click.option("--output", "-o", metavar="FILE", help="Output file. Default: stdout.")
@click.option("--unsigned", is_flag=True, help="Do not sign, even if the home has a key.")
@_add_audit_options
def checkpoint(target: str | None, output: str | None, unsigned: bool, as_json: bool, **expectations: Any) -> None:
    """Print a checkpoint, the last event of every chain, to store elsewhere.

    A device of the store signs it; anyone else gets the same lines with a checksum. With an earlier --checkpoint,
    first check that the copy still contains that checkpoint's events.
    """
    path = None if output is None else _validate_output_path(output, target)
    store = None
    if target is not None and not unsigned:
        with suppress(HelixError):
            store = _open_member_store()
    auditor = _open_audit(target, store, **expectations)
    if not (verification := auditor.verify()).ok:
        if as_json:
            print_json(verification)
        else:
            print_verification(verification, err=True)  # stdout may be redirected to the checkpoint file
        sys.exit(verification.exit_code)
    text = auditor.checkpoint(sign=not unsigned)
    signed = "\nsignature " in text
    if path:
        _write_output_file(path, text)
    if as_json:
        print_json({"checkpoint": text, "signed": signed, "file": path})
        return
    click.echo("" if path else text, nl=False)
    notice = "Signed by this device." if signed else "Not signed: it is only as trustworthy as its storage."
    click.echo(f"{notice} Store it where the folder's writers cannot change it.", err=True)


@audit.command()
@click.option("--device", metavar="ID", help="Only this author's events.")
@click.option("--kind", "kinds", multiple=True, metavar="KIND", help="Only this kind, such as erase. Repeatable.")
@click.option("--since", metavar="TIME", help="From this date or time on, in UTC.")
@click.option("--until", metavar="TIME", help="Up to this date or time.")
@click.option("--memory", metavar="ID", help="Only this memory's events, with its sources and derived memories.")
@click.option("--last", "-n", type=click.IntRange(min=1), metavar="N", help="Only the last N events.")
@_add_audit_options
def log(target: str | None, expect_store: str | None, checkpoint: str | None, as_json: bool, **filters: Any) -> None:
    """List events, oldest first. Only headers are printed, never content."""
    auditor = _open_audit(target, expect_store=expect_store, checkpoint=checkpoint)
    entries = auditor.log(**filters)
    provenance = auditor.provenance(filters["memory"]) if filters["memory"] else None
    if as_json:
        print_json({"events": list(entries), "provenance": provenance})
    else:
        print_log(entries, provenance)
    _report_verification_and_exit(auditor)


@audit.command()
@click.option("--at", metavar="TIME", help="A date or time, in UTC. Default: the --checkpoint, or else now.")
@click.option("--content", is_flag=True, help="Include the text, using this home's keys. Erased text stays erased.")
@groups_option
@_add_audit_options
def replay(
    target: str | None, at: str | None, content: bool, groups: tuple[str, ...], as_json: bool, **expectations: Any
) -> None:
    """Show every memory's state, the devices and the digest at a date or a checkpoint."""
    from helix.domain.timestamps import to_microseconds

    # Parse --at first, so that an invalid value is reported before the slow check.
    at_microseconds = None if at is None else to_microseconds(at, end_of_day=True)
    store = _open_member_store() if content else None
    auditor = _open_audit(target, store, **expectations)
    state = auditor.replay(at, content=content, groups=groups)
    if as_json:
        print_json(state)
    else:
        print_replay(state, at_microseconds, store)
    _report_verification_and_exit(auditor)


@audit.command()
@click.option("--certificate", metavar="FILE", help="The certificate to check. Default: every erasure in the log.")
@_add_audit_options
def erasure(target: str | None, certificate: str | None, as_json: bool, **expectations: Any) -> None:
    """Check that erased bodies are gone, summaries are recomputed and every device has confirmed."""
    check = _open_audit(target, **expectations).erasure(None if certificate is None else Path(certificate))
    if as_json:
        print_json(check)
    else:
        print_erasure_check(check)
    sys.exit(check.exit_code)


@audit.command()
@click.option(
    "--output", "-o", metavar="FILE", help=f"Output file. Default: {_DEFAULT_REPORT_FILE_NAME}, or stdout in a pipe."
)
@click.option("--certificate", "certificates", multiple=True, metavar="FILE", help="Verify and cite. Repeatable.")
@_add_audit_options
def report(
    target: str | None, output: str | None, certificates: tuple[str, ...], as_json: bool, **expectations: Any
) -> None:
    """Write one HTML page that a data-protection officer can read and print."""
    to_file = output is not None or as_json or sys.stdout.isatty()
    path = _validate_output_path(output or _DEFAULT_REPORT_FILE_NAME, target) if to_file else None
    result = _open_audit(target, **expectations).report([Path(certificate) for certificate in certificates])
    if path:
        _write_output_file(path, result.html)
    if as_json:
        print_json({"ok": result.ok, "outcome": result.outcome, "verdict": result.verdict, "file": path})
    else:
        click.echo(sanitize_output(f"{result.verdict} Wrote {path}") if path else result.html)
    sys.exit(result.exit_code)
