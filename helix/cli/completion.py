"""The `completion` command."""

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands and options in a shell.

    \b
    bash:  helix completion bash >> ~/.bashrc
    zsh:   helix completion zsh >> ~/.zshrc
    fish:  helix completion fish > ~/.config/fish/completions/helix.fish
    """
    completion_class = get_completion_class(shell)
    assert completion_class is not None
    click.echo(completion_class(context.find_root().command, {}, "helix", "_HELIX_COMPLETE").source())
