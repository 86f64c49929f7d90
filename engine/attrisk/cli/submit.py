"""`attrisk submit`."""

from typing import Annotated

import typer

from attrisk.cli.options import WorkersOption
from attrisk.errors import InputError


def command(
    address: Annotated[
        str, typer.Option(metavar="URL", help="The cluster's dashboard, such as http://127.0.0.1:8265.")
    ],
    spec: Annotated[str | None, typer.Argument(metavar="SPEC", help="The audit's YAML spec.")] = None,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="DIR",
            help="The run folder: s3://, or a path on every node.  [default: attrisk-NAME beside the spec]",
        ),
    ] = None,
    workers: WorkersOption = None,
    detach: Annotated[bool, typer.Option("--detach", help="Print the job's id, and do not wait.")] = False,
    follow: Annotated[
        str | None, typer.Option(metavar="JOB", help="Show a job's output, and exit with the audit's status.")
    ] = None,
    status: Annotated[str | None, typer.Option(metavar="JOB", help="Say where a job stands.")] = None,
    stop: Annotated[str | None, typer.Option(metavar="JOB", help="Stop a job.")] = None,
) -> None:
    """Run an audit on a Ray cluster, through its Jobs API. The same command resumes."""
    if sum(given is not None for given in (spec, follow, status, stop)) != 1:
        raise InputError("Give one of these: a spec to submit, --follow JOB, --status JOB or --stop JOB.")
    if spec is None and (out or workers or detach):
        raise InputError("--out, --workers and --detach go with a spec to submit.")

    from attrisk.jobs import submit as jobs
    from attrisk.report.progress import Progress
    from attrisk.report.text import printable
    from attrisk.spec.loading import load_spec

    progress = Progress()
    if spec is not None:
        follow = jobs.submit(load_spec(spec), out, workers, address, progress)
    if detach:
        print(follow)
    elif follow is not None:
        raise typer.Exit(jobs.follow(follow, address, progress))
    elif status is not None:
        print(printable(jobs.status(status, address)))
    elif stop is not None:
        print(printable(jobs.stop(stop, address)))
