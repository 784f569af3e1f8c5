"""The `--ref` and `--certificate` options of `erase`. An erasure cannot be repeated, so both are validated first."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from helix.cli.output import sanitize_output
from helix.config.user_files import check_new_file
from helix.events.errors import InvalidInput
from helix.events.filesystem import expand_user_path, write_file_atomically

if TYPE_CHECKING:
    from helix.api.store import Helix
    from helix.erasure.erase import ErasureReport


def add_certificate_options[F: Callable[..., Any]](command: F) -> F:
    """Add `--ref` and `--certificate` to `command`."""
    ref_option = click.option("--ref", metavar="TICKET", help="The request's case number, for the certificate.")
    certificate_option = click.option(
        "--certificate", metavar="FILE", help="Write a signed statement of the erasure to FILE."
    )
    return ref_option(certificate_option(command))


def prepare_certificate_writer(
    store: Helix, ref: str | None, file: str | None, *identifiers: str
) -> Callable[[ErasureReport], None]:
    """Validate `ref` and `file`, and return a function that writes the certificate after the erasure.

    `identifiers` name the erased subject, and must not occur in `ref`. The function does nothing if `file` is None.
    """
    if file is None:
        if ref is not None:
            raise InvalidInput("--ref is recorded only in a certificate; add --certificate FILE")
        return lambda _: None
    path = expand_user_path(file)
    if ref is not None:
        store.check_ticket(ref, *identifiers)
    check_new_file(path, "another erasure's certificate")

    def write_certificate(report: ErasureReport) -> None:
        if report.dry_run:
            return
        text = store.certificate(report, ref)
        try:
            write_file_atomically(path, text.encode(), mode=0o666)
        except OSError as error:
            click.echo(text, err=True)
            raise InvalidInput(
                f"erased, but {path} cannot be written ({error.strerror}); save the lines above"
            ) from None
        message = f"Wrote {path}. After a sync: helix audit erasure FOLDER --certificate {path}"
        click.echo(sanitize_output(message), err=True)

    return write_certificate
