"""The `attrisk` command: its subcommands, and how errors become messages and exit statuses."""

import contextlib
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from attrisk import __version__
from attrisk.cli.commands import COMMANDS
from attrisk.core.errors import explained
from attrisk.core.streams import show, silenced
from attrisk.core.text import printable
from attrisk.runtime.supervisor import stoppable, supervised


def _show_version(asked: bool) -> None:
    if asked:
        print(f"attrisk {__version__}")
        raise typer.Exit


def _attrisk(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Audit what a tabular model gives away about the people in its training data.

    Exit status: 0 done and within policy, 1 failed (the same command resumes), 2 bad input,
    3 policy breached, 4 too little evidence to decide the policy.
    """


def build_app(*, owns_process: bool = False) -> typer.Typer:
    """Assemble the command line from its subcommands.

    If it `owns_process`, the silence outlasts the command, as a model may still print when Python exits.
    """
    app = typer.Typer(
        callback=_attrisk,
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for command in COMMANDS:
        app.command(command.__name__.removesuffix("_command"))(
            stoppable()(silenced(for_good=owns_process)(command))
        )
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command, and exit with its status. The process's own command line runs under a supervisor."""
    try:
        with supervised() if arguments is None else contextlib.nullcontext():
            build_app(owns_process=arguments is None)(args=arguments, prog_name="attrisk")
    except Exception as error:
        shown = explained(error)
        show("attrisk: " + "\n".join(map(printable, str(shown).split("\n"))), "stderr")
        sys.exit(int(shown.exit_status))
