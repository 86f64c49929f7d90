"""The `attrisk` command: its subcommands, and how errors become messages and exit statuses."""

import functools
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from attrisk import __version__
from attrisk.cli.commands import COMMANDS
from attrisk.errors import AttriskError, ExitStatus, RunError, is_disk_full
from attrisk.report.text import printable


def _show_version(asked: bool) -> None:
    if asked:
        print(f"attrisk {__version__}")
        raise typer.Exit


def _attrisk(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Audit what a tabular classifier gives away about the people in its training data.

    Exit status: 0 done and within policy, 1 failed (the same command resumes), 2 bad input,
    3 policy breached, 4 too little evidence to decide the policy.
    """


def _stoppable(command: Callable[..., None]) -> Callable[..., None]:
    """Ctrl-C and SIGTERM both unwind the command, so that it stops its workers and gives its lock back."""

    @functools.wraps(command)
    def stoppable(**arguments: Any) -> None:
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            command(**arguments)
        except KeyboardInterrupt:
            raise RunError("Stopped. The same command resumes.") from None
        finally:
            signal.signal(signal.SIGTERM, before)

    return stoppable


def build_app() -> typer.Typer:
    app = typer.Typer(
        callback=_attrisk,
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for command in COMMANDS:
        app.command(command.__name__.removesuffix("_command"))(_stoppable(command))
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command, and exit with its status."""
    try:
        build_app()(args=arguments, prog_name="attrisk")
    except AttriskError as error:
        _fail(str(error), error.exit_status)
    except OSError as error:
        cause = "The disk is full. Free some space" if is_disk_full(error) else f"{error}. Mend that"
        _fail(f"{cause}, and the same command resumes.", ExitStatus.FAILED)
    except Exception as error:
        if os.environ.get("ATTRISK_DEBUG"):
            raise
        # A library's message can quote records, so only the kind of error and its place are shown.
        place = traceback.extract_tb(error.__traceback__)[-1]
        _fail(
            f"unexpected {type(error).__name__} at {Path(place.filename).name}:{place.lineno}. "
            "Set ATTRISK_DEBUG=1 for the traceback, which may show records' values.",
            ExitStatus.FAILED,
        )


def _fail(message: str, status: ExitStatus) -> NoReturn:
    print("attrisk: " + "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    sys.exit(int(status))
