"""`attrisk demo`."""

from typing import Annotated

import typer

from attrisk.cli import run
from attrisk.cli.options import ExecutorChoice, ExecutorOption, JsonOption


def command(
    out: Annotated[str, typer.Option(metavar="DIR", help="The run folder.")] = "attrisk-demo",
    executor: ExecutorOption = ExecutorChoice.RAY,
    workers: Annotated[int, typer.Option(min=1, metavar="N", help="Ray workers.")] = 2,
    json: JsonOption = False,
) -> None:
    """Audit two models of generated people. It needs no download."""
    from attrisk.jobs.demo import prepare_demo

    run.command(str(prepare_demo(out)), out, executor, workers, None, json)
