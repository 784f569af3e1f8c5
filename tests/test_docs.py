"""Checks the documentation: examples run, links resolve, and every command and public name is documented."""

import ast
import inspect
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest

import helix
from helix.cli import helix as root_command

PROJECT_ROOT = Path(__file__).parents[1]
PAGES = [PROJECT_ROOT / "README.md", *sorted((PROJECT_ROOT / "docs").glob("*.md"))]
PAGE_TEXTS = {page: page.read_text(encoding="utf-8") for page in PAGES}


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE_TEXTS[page], re.DOTALL | re.MULTILINE)


def list_pages_with_code(language):
    return [page for page in PAGES if extract_code_blocks(page, language)]


def iter_commands(group=root_command, path=()):
    """Yield (path, command) for every command under `group`, recursively. `path` is a tuple of command names."""
    context = click.Context(group)
    for name in group.list_commands(context):
        yield (*path, name), (command := group.get_command(context, name))
        if isinstance(command, click.Group):
            yield from iter_commands(command, (*path, name))


@pytest.mark.parametrize("page", list_pages_with_code("python"), ids=lambda page: page.name)
def test_python_examples_run(page):
    Path("example.py").write_text("\n".join(extract_code_blocks(page, "python")), encoding="utf-8")
    result = subprocess.run([sys.executable, "example.py"], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


@pytest.mark.skipif(os.name == "nt", reason="the examples are for a POSIX shell")
@pytest.mark.parametrize("page", list_pages_with_code("sh"), ids=lambda page: page.name)
def test_shell_examples_run(page):
    script = f'helix() {{ {shlex.quote(sys.executable)} -m helix "$@"; }}\n' + "\n".join(
        extract_code_blocks(page, "sh")
    )
    command = ["sh", "-ec", script]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_quoted_commands_exist(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", PAGE_TEXTS[page])
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", prose):
        linked_path = (page.parent / target).resolve() if target else page
        assert linked_path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", PAGE_TEXTS[linked_path])
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    commands_by_path = dict(iter_commands())
    for line in re.findall(r"(?m)(?:`|^\$ |^)helix ([a-z][^`\n|#]*)", PAGE_TEXTS[page]):
        words = tuple(line.split())
        command = commands_by_path.get(words[:2]) or commands_by_path[words[:1]]
        options = {name for parameter in command.params for name in parameter.opts}
        assert set(re.findall(r"(?<!\S)--[a-z-]+", line)) <= options | {"--help"}, line


def test_commands_are_documented_and_options_have_help():
    manual = PAGE_TEXTS[PROJECT_ROOT / "docs" / "cli.md"]
    for path, command in iter_commands():
        assert command.help, path
        assert f"`{' '.join(path)}" in manual or isinstance(command, click.Group), path
        assert all(option.help or option.hidden for option in command.params if isinstance(option, click.Option)), path


def test_public_names_are_documented_and_exported_to_type_checkers():
    manual = PAGE_TEXTS[PROJECT_ROOT / "docs" / "library.md"]
    method_names = [name for name in dir(helix.Helix) if not name.startswith("_")]
    assert [name for name in (*helix.__all__, *method_names) if not re.search(rf"`(\w+\.)?{name}\b", manual)] == []
    assert [name for name in helix.__all__ if not getattr(helix, name).__doc__] == []
    assert [name for name in method_names if not inspect.getdoc(getattr(helix.Helix, name))] == []
    imports = (node for node in ast.walk(ast.parse(inspect.getsource(helix))) if isinstance(node, ast.alias))
    assert sorted(alias.asname for alias in imports if alias.asname) == helix.__all__


def test_pyproject_lists_every_package():
    pyproject = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    declared_packages = pyproject["tool"]["setuptools"]["packages"]
    actual_packages = [
        ".".join(("helix", *file.parent.relative_to(PROJECT_ROOT).parts[top_package == "helix" :]))
        for top_package in ("helix", "events", "projections", "sync")
        for file in (PROJECT_ROOT / top_package).rglob("__init__.py")
    ]
    assert set(declared_packages) == set(actual_packages)


@pytest.mark.parametrize("name", helix.__all__)
def test_public_signatures_can_be_inspected(name):
    """Frameworks that wrap a method call `inspect.signature`, which evaluates its annotations."""
    public_object = getattr(helix, name)
    members = inspect.getmembers(public_object, lambda member: inspect.isfunction(member) or inspect.ismethod(member))
    for member_name, member in members:
        assert member_name.startswith("_") or inspect.signature(member)
