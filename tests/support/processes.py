"""Helpers that run a test function in a subprocess, optionally in a private mount namespace."""

import inspect
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

_UNSHARE_COMMAND = ["unshare", "--mount", "--map-root-user"]


def run_in_subprocess(function, *arguments, prefix=()):
    """Call a module-level `function` with string arguments in a new interpreter, and return its stdout."""
    code = "import runpy, sys; runpy.run_path(sys.argv[1])[sys.argv[2]](*sys.argv[3:])"
    command = [*prefix, sys.executable, "-c", code, inspect.getfile(function), function.__name__, *map(str, arguments)]
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parent)}
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment, check=False)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout.strip()


def run_in_mount_namespace(function, *arguments):
    """Like `run_in_subprocess`, but `function` may mount file systems, which disappear with its process."""
    if not _can_unshare():
        pytest.skip("needs a private mount namespace")
    return run_in_subprocess(function, *arguments, prefix=_UNSHARE_COMMAND)


@cache
def _can_unshare():
    return shutil.which("unshare") and not subprocess.run([*_UNSHARE_COMMAND, "true"], check=False).returncode
