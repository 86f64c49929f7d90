"""`attrisk reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

from attrisk.cli.options import ExecutorChoice, ExecutorOption, WorkersOption


def command(
    data: Annotated[str, typer.Option(metavar="DIR", help="The folder that holds the papers' data.")],
    out: Annotated[
        str, typer.Option(metavar="DIR", help="Where the targets and runs go.")
    ] = "attrisk-papers",
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="adult, adult-partial, gss, steak or proxies. May be repeated."),
    ] = None,
    executor: ExecutorOption = ExecutorChoice.AUTO,
    workers: WorkersOption = None,
) -> None:
    """Run both papers' experiments beside their figures. The same command resumes.

    DIR, or a folder inside it, holds the CSV files from the `data` folder of
    github.com/smehnaz/black-boxMIAI, and adult.data and adult.test from the Adult data set of the UCI Machine
    Learning Repository.
    """
    from attrisk.jobs.execution import Execution
    from attrisk.jobs.reproduce.running import reproduce
    from attrisk.locations import Location
    from attrisk.report.progress import Progress

    names = [name.strip() for given in only or () for name in given.split(",")]
    folder, progress, execution = Location.of(out), Progress(), Execution(executor.value, workers)
    for comparison in reproduce(Path(data).expanduser(), folder, names, execution, progress):
        print(comparison, end="\n\n", flush=True)
    progress.say(f"Each experiment's report.html is in a folder of {folder}.")
