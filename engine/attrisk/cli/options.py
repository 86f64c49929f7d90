"""Options that several commands share."""

from enum import StrEnum
from typing import Annotated

import typer


class ExecutorChoice(StrEnum):
    AUTO = "auto"
    LOCAL = "local"
    RAY = "ray"


SpecArgument = Annotated[str, typer.Argument(metavar="SPEC", help="The audit's YAML spec.")]
ExecutorOption = Annotated[
    ExecutorChoice, typer.Option(help="Where work units run. auto takes Ray when it would be faster.")
]
WorkersOption = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Ray workers.  [default: one for each CPU]")
]
AddressOption = Annotated[str | None, typer.Option(metavar="A", help="A running Ray cluster, or auto.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
