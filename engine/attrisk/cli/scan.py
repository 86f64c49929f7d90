"""`attrisk scan`."""

from typing import Annotated

import typer

from attrisk.cli.options import AddressOption, ExecutorChoice, ExecutorOption, WorkersOption
from attrisk.errors import ExitStatus, InputError


def command(
    specs: Annotated[list[str], typer.Argument(metavar="SPEC", help="The audits' YAML specs.")],
    history: Annotated[str, typer.Option(metavar="DIR", help="The history: a path or an s3:// address.")],
    cron: Annotated[
        str | None, typer.Option(metavar="EXPR", help="Keep running, and scan at these times: '30 2 * * *'.")
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="The time zone of --cron.  [default: this machine's]")
    ] = None,
    keep: Annotated[int, typer.Option(min=1, metavar="N", help="Run folders to keep for each audit.")] = 10,
    webhook: Annotated[
        str | None, typer.Option(metavar="URL", envvar="ATTRISK_WEBHOOK", help="Where to post alerts.")
    ] = None,
    prometheus: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write metrics to this Prometheus text file.")
    ] = None,
    executor: ExecutorOption = ExecutorChoice.AUTO,
    workers: WorkersOption = None,
    address: AddressOption = None,
) -> None:
    """Audit what has changed since the last scan. A significant rise gives status 3."""
    from functools import partial

    from attrisk.jobs.execution import Execution
    from attrisk.jobs.scan.apart import audit_apart
    from attrisk.jobs.scan.scanner import Scanner
    from attrisk.jobs.scan.schedule import Schedule, repeat
    from attrisk.jobs.scan.webhook import Webhook
    from attrisk.locations import Location
    from attrisk.report.progress import Progress
    from attrisk.report.scans import scan_lines
    from attrisk.store.history import History

    if timezone is not None and cron is None:
        raise InputError("--timezone applies to --cron. Add that, or leave it out.")
    progress = Progress()
    scanner = Scanner(
        History(Location.of(history)),
        partial(audit_apart, execution=Execution(executor.value, workers, address), progress=progress),
        progress,
        keep,
        Webhook(webhook) if webhook else None,
        Location.of(prometheus) if prometheus else None,
    )

    def scan() -> ExitStatus:
        found = scanner.scan(specs)
        for ledger in found.ledgers:
            print(*scan_lines(ledger.name, ledger.scans[-1]), sep="\n", flush=True)
        for problem in found.problems:
            progress.say(f"attrisk: {problem}")
        return found.exit_status

    if cron is None:
        raise typer.Exit(int(scan()))
    schedule = Schedule.parse(cron, timezone)
    scanner.history.check()
    repeat(scan, schedule, progress)
