"""`attrisk run`."""

from typing import Annotated

import typer

from attrisk.cli.options import (
    AddressOption,
    ExecutorChoice,
    ExecutorOption,
    JsonOption,
    SpecArgument,
    WorkersOption,
)


def command(
    spec: SpecArgument,
    out: Annotated[str, typer.Option(metavar="DIR", help="The run folder: a path or an s3:// address.")],
    executor: ExecutorOption = ExecutorChoice.AUTO,
    workers: WorkersOption = None,
    address: AddressOption = None,
    json: JsonOption = False,
) -> None:
    """Audit the models of a spec. The same command resumes."""
    from attrisk.jobs.audit import run_audit
    from attrisk.jobs.execution import Execution
    from attrisk.locations import Location
    from attrisk.report.progress import Progress
    from attrisk.spec.loading import load_spec
    from attrisk.store.folder import REPORT

    execution = Execution(executor.value, workers, address)
    progress = Progress()
    result = run_audit(load_spec(spec), Location.of(out), execution, progress)
    progress.say(f"Report: {result.folder}/{REPORT}")
    print(result.summary.model_dump_json(indent=2) if json else result)
    raise typer.Exit(result.exit_status)
