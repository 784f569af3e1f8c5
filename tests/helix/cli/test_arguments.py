import os
import sys
from types import SimpleNamespace

import click
import pytest

from helix.cli import run_cli


def test_arguments_are_not_expanded_on_windows(monkeypatch, capsys):
    monkeypatch.setattr(click.core, "os", SimpleNamespace(**{**vars(os), "name": "nt"}))
    monkeypatch.setenv("STAGE", "production")
    monkeypatch.setattr(sys, "argv", ["helix", "add", "deploy to $STAGE", "--json"])
    monkeypatch.setattr(sys, "stdin", None)
    with pytest.raises(SystemExit):
        run_cli()
    assert "deploy to $STAGE" in capsys.readouterr().out
