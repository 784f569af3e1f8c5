import os
import shutil
import subprocess
import sys

import pytest
from stores import run_helix

# For each shell, a script that prints the completions of `helix rec`. Zsh's completion builtins work only inside its
# line editor, so they are stubbed.
COMPLETION_SCRIPTS = {
    "bash": 'source script; COMP_WORDS=(helix rec); COMP_CWORD=1; _helix_completion helix; echo "${COMPREPLY[@]}"',
    "zsh": "compdef() { : }; _describe() { print $completions_with_descriptions }; source script; "
    "words=(helix rec); CURRENT=2; _helix_completion",
    "fish": "source script; complete --do-complete 'helix rec'",
}


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
@pytest.mark.parametrize(
    "shell", ["bash", *(pytest.param(name, marks=pytest.mark.programs) for name in ("zsh", "fish"))]
)
def test_shell_completes_command_name(shell, tmp_path):
    if not (program := shutil.which(shell)):
        pytest.skip(f"needs {shell}")
    (tmp_path / "script").write_text(run_helix("completion", shell).stdout)
    (tmp_path / "helix").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m helix "$@"\n')
    (tmp_path / "helix").chmod(0o700)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path)}
    process = subprocess.run(
        [program, "-c", COMPLETION_SCRIPTS[shell]],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert "recall" in process.stdout, process.stderr
