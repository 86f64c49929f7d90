"""Declare each subcommand's arguments, and hand them on.

Each command imports what it needs only when it runs, so that `attrisk --help` is quick.
"""

import csv
import re
import shlex
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from attrisk.core.errors import AttriskError, ExitStatus, InputError
from attrisk.core.progress import Progress, fleeting_status
from attrisk.core.streams import show
from attrisk.core.text import printable


def _option(metavar: str, help: str, **more: Any) -> Any:
    return typer.Option(metavar=metavar, help=help, **more)


SpecArgument = Annotated[str, typer.Argument(metavar="SPEC", help="The audit's YAML spec.")]
WorkersOption = Annotated[int | None, _option("N", "Ray workers.  [default: one for each CPU]", min=1)]
AddressOption = Annotated[str | None, _option("A", "A running Ray cluster, or auto.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
MLflowOption = Annotated[
    bool, typer.Option("--mlflow", help="Log the result to each model's version or run in MLflow.")
]

_OVERRIDE = re.compile(r"(.+?)=([a-z-]+):(.*)", re.DOTALL)


class ExecutorChoice(StrEnum):
    AUTO = "auto"
    LOCAL = "local"
    RAY = "ray"


ExecutorOption = Annotated[
    ExecutorChoice, typer.Option(help="Where work units run. auto takes Ray when it would be faster.")
]


def demo_command(
    out: Annotated[str, _option("DIR", "The run folder.")] = "attrisk-demo",
    executor: ExecutorOption = ExecutorChoice.RAY,
    workers: Annotated[int, _option("N", "Ray workers.", min=1)] = 2,
    json: JsonOption = False,
) -> None:
    """See a model leak, be hardened and pass, on generated people. It needs no download."""
    with fleeting_status("Starting") as say:
        from attrisk.runtime.executor import Execution
        from attrisk.store.run_folder import REPORT
        from attrisk.workflows.demo.run import HARDENED, run_demo

        audited, hardened = run_demo(out, Execution(executor.value, workers), say)
    if json:
        show(audited.summary.model_dump_json(indent=2))
    else:
        from attrisk.workflows.demo.run import demo_story

        show(demo_story(audited.summary, hardened.summary, hardened.audit.summary) + "\n")
        show(printable(f"The audit: {Path(out, REPORT)}"))
        show(printable(f"The hardening: {Path(out, HARDENED, REPORT)}"))
    raise typer.Exit(hardened.exit_status)


def init_command(
    data: Annotated[str, typer.Argument(metavar="DATA", help="The table that the model was trained on.")],
    model: Annotated[str, _option("M", "A model file or folder, module:function, or URL.")],
    holdout: Annotated[str | None, _option("FILE", "Records that the model never saw.")] = None,
    label: Annotated[str | None, _option("COLUMN", "What the model predicts.  [default: detected]")] = None,
    sensitive: Annotated[
        list[str] | None, _option("A,B", "The columns to infer.  [default: proposed]")
    ] = None,
    sheet: Annotated[str | None, _option("NAME", "The workbook's sheet.")] = None,
    preprocess: Annotated[
        str | None, _option("P", "A bare network's encoder: a transformer's file, or module:function.")
    ] = None,
    trainer: Annotated[
        str | None, _option("M:F", "fit(X, y, seed), which trains a model as this one was trained.")
    ] = None,
    imports: Annotated[list[str] | None, _option("A,B", "Your own modules that the model needs.")] = None,
    trust_pickle: Annotated[
        bool, typer.Option("--trust-pickle", help="Load a pickle or PyTorch file, which can run any code.")
    ] = False,
    out: Annotated[str, _option("SPEC", "The spec to write.")] = "audit.yaml",
    force: Annotated[bool, typer.Option("--force", help="Replace the spec if it exists.")] = False,
) -> None:
    """Write a first spec from your table and model."""
    from attrisk.workflows.init.draft import InitRequest, write_spec

    named = tuple(_names(imports)), tuple(_names(sensitive))
    draft = write_spec(
        InitRequest(data, model, holdout, label, sheet, trust_pickle, *named, preprocess, trainer),
        out,
        force=force,
    )
    for note in draft.notes:
        for line in note.splitlines():
            Progress().say(line)
    columns = ", ".join(entry.column for entry in draft.sensitive)
    show(printable(f"Wrote {out}. Label: {draft.label}. Sensitive: {columns}."))
    show(printable(f"Check those guesses, then: attrisk run {shlex.quote(out)} --out audit"))


def plan_command(spec: SpecArgument, json: JsonOption = False) -> None:
    """Check a spec, and estimate its queries, time and disk."""
    from attrisk.pipeline.run import forecast_audit
    from attrisk.spec.loading import load_spec

    forecast = forecast_audit(load_spec(spec), Progress())
    show(forecast.model_dump_json(indent=2) if json else forecast)


def run_command(
    spec: SpecArgument,
    out: Annotated[str, _option("DIR", "The run folder: a path or an s3:// address.")],
    mlflow: MLflowOption = False,
    executor: ExecutorOption = ExecutorChoice.AUTO,
    workers: WorkersOption = None,
    address: AddressOption = None,
    json: JsonOption = False,
) -> None:
    """Audit the models of a spec. The same command resumes."""
    from attrisk.core.locations import Location
    from attrisk.pipeline.run import run_audit
    from attrisk.runtime.executor import Execution
    from attrisk.spec.loading import load_spec
    from attrisk.store.run_folder import REPORT
    from attrisk.workflows.publish import publish, require_address

    execution, progress, loaded = Execution(executor.value, workers, address), Progress(), load_spec(spec)
    if mlflow:
        require_address(loaded)
    result = run_audit(loaded, Location.of(out), execution, progress)
    progress.say(f"Report: {result.folder}/{REPORT}")
    show(result.summary.model_dump_json(indent=2) if json else result)
    try:
        if mlflow:
            publish(result, progress)
    except AttriskError as error:
        if result.exit_status == ExitStatus.BREACHED:  # which outranks every failure, as in a scan
            error.exit_status = ExitStatus.BREACHED
        raise
    raise typer.Exit(result.exit_status)


def harden_command(
    spec: SpecArgument,
    out: Annotated[
        str, _option("DIR", "The folder for the model and its audits: a path or an s3:// address.")
    ],
    guarantee: Annotated[
        bool,
        typer.Option("--guarantee", help="Train with differential privacy, which proves max_membership."),
    ] = False,
    executor: ExecutorOption = ExecutorChoice.AUTO,
    workers: WorkersOption = None,
    address: AddressOption = None,
    json: JsonOption = False,
) -> None:
    """Find the most useful model that meets the spec's policy. The same command resumes."""
    from attrisk.core.locations import Location
    from attrisk.hardening.run import USUAL_AUDITS, harden
    from attrisk.runtime.executor import Execution, Workers
    from attrisk.spec.loading import load_spec
    from attrisk.store.run_folder import REPORT

    execution, progress = Execution(executor.value, workers, address), Progress()
    with Workers(execution, USUAL_AUDITS) as pool:
        loaded = load_spec(spec)
        result = harden(
            loaded.hardened_with(guarantee=True) if guarantee else loaded, Location.of(out), pool, progress
        )
    if result.summary.model_file:
        progress.say(f"Model: {result.folder}/{result.summary.model_file}")
    progress.say(f"Report: {result.folder}/{REPORT}")
    show(result.summary.model_dump_json(indent=2) if json else result)
    raise typer.Exit(result.exit_status)


def report_command(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A finished run's folder.")],
    json: JsonOption = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print a summary for a pull request.")] = False,
) -> None:
    """Draw a finished run's report again."""
    from attrisk.core.locations import Location
    from attrisk.result import load, rendered_reports

    result = load(folder)
    for name, content in rendered_reports(result).items():
        (Location(result.folder) / name).write_bytes(content)
    show(result.summary.model_dump_json(indent=2) if json else result.to_markdown() if markdown else result)


def proxies_command(
    data: Annotated[list[str], typer.Argument(metavar="DATA", help="The table: files, a folder or a glob.")],
    private: Annotated[list[str], _option("A,B", "The columns known to be private.")],
    out: Annotated[str, _option("DIR", "The folder for proxies.json and report.html.")],
    exclude: Annotated[list[str] | None, _option("A,B", "Columns to leave out.")] = None,
    override: Annotated[
        list[str] | None, _option("COLUMN=STATUS:REASON", "Set a status by judgement. May be repeated.")
    ] = None,
    threshold: Annotated[int, _option("N", "The largest distance of a relevant pair.")] = 5,
    bins: Annotated[int, _option("N", "Levels for a continuous column.")] = 5,
    chi_square: Annotated[
        str, _option("cramers-v|raw", "What the chi-square filter ranks by.")
    ] = "cramers-v",
    absolute_rules: Annotated[
        bool, typer.Option(help="Drop pairs that may be noise, and keep strong ones at any distance.")
    ] = True,
    columns: Annotated[
        list[str] | None, _option("A,B", "All the names, for a file without a header.")
    ] = None,
    skip_rows: Annotated[int | None, _option("N", "Lines above the table.")] = None,
    header_rows: Annotated[int | None, _option("N", "Rows that the header takes.")] = None,
    sheet: Annotated[str | None, _option("NAME", "The workbook's sheet.")] = None,
    separator: Annotated[str | None, _option("C", "The character between cells, or tab.")] = None,
    decimal: Annotated[str | None, _option(".|,", "The decimal mark.")] = None,
    encoding: Annotated[str | None, _option("NAME", "The text encoding.")] = None,
    missing: Annotated[list[str] | None, _option("A,B", "What stands for a missing value.")] = None,
    as_text: Annotated[list[str] | None, _option("A,B", "Columns of codes that look like numbers.")] = None,
    seed: Annotated[int, _option("N", "Chooses the samples and folds.")] = 0,
    executor: ExecutorOption = ExecutorChoice.AUTO,
    workers: WorkersOption = None,
    address: AddressOption = None,
    json: JsonOption = False,
) -> None:
    """Find the columns that stand in for private ones. Needs no model.

    How a file is read is detected, unless an option says. In a list, put a name that holds a comma in double
    quotes.
    """
    from attrisk.core.locations import Location
    from attrisk.runtime.executor import Execution
    from attrisk.spec.loading import validate
    from attrisk.spec.sections import ProxySpec, ReadOptions
    from attrisk.store.run_folder import REPORT
    from attrisk.workflows.proxies import run_proxies

    reading = {
        "columns": _names(columns) or None,
        "skip_rows": skip_rows,
        "header_rows": header_rows,
        "sheet": sheet,
        "separator": separator,
        "decimal": decimal,
        "encoding": encoding,
        "missing": None if missing is None else _names(missing),
        "as_text": _names(as_text),
    }
    settings = {
        "exclude": _names(exclude),
        "overrides": dict(map(_override, override or ())),
        "threshold": threshold,
        "bins": bins,
        "chi_square": chi_square,
        "absolute_rules": absolute_rules,
    }
    folder, progress = Location.of(out), Progress()
    result = run_proxies(
        data,
        _names(private),
        read=validate(ReadOptions, reading, "the options"),
        options=validate(ProxySpec, settings, "the options"),
        out=folder,
        execution=Execution(executor.value, workers, address),
        progress=progress,
        seed=seed,
    )
    show(result.summary.model_dump_json(indent=2) if json else result)
    progress.say(f"Report: {folder / REPORT}")


def _names(given: list[str] | None) -> list[str]:
    rows = csv.reader([" ".join(text.splitlines()) for text in given or ()], skipinitialspace=True)
    return [name.strip() for row in rows for name in row if name.strip()]


def _override(given: str) -> tuple[str, dict[str, str]]:
    if not (parts := _OVERRIDE.fullmatch(given)):
        raise InputError(f"--override {given!r} needs a reason. Write it as 'age=not-flagged:public anyway'.")
    return parts[1], {"status": parts[2], "reason": parts[3]}


def submit_command(
    address: Annotated[str, _option("URL", "The cluster's dashboard, such as http://127.0.0.1:8265.")],
    spec: Annotated[str | None, typer.Argument(metavar="SPEC", help="The audit's YAML spec.")] = None,
    out: Annotated[
        str | None,
        _option(
            "DIR",
            "The folder: s3://, or a path on every node.  "
            "[default: attrisk-NAME or hardened-NAME beside the spec]",
        ),
    ] = None,
    harden: Annotated[
        bool, typer.Option("--harden", help="Harden the model, as `attrisk harden` does.")
    ] = False,
    workers: WorkersOption = None,
    detach: Annotated[bool, typer.Option("--detach", help="Print the job's id, and do not wait.")] = False,
    follow: Annotated[str | None, _option("JOB", "Show a job's output, and exit with its status.")] = None,
    status: Annotated[str | None, _option("JOB", "Say where a job stands.")] = None,
    stop: Annotated[str | None, _option("JOB", "Stop a job.")] = None,
) -> None:
    """Run an audit or a hardening on a Ray cluster, through its Jobs API. The same command resumes."""
    if sum(given is not None for given in (spec, follow, status, stop)) != 1:
        raise InputError("Give one of these: a spec to submit, --follow JOB, --status JOB or --stop JOB.")
    if spec is None and (out or harden or workers or detach):
        raise InputError("--out, --harden, --workers and --detach go with a spec to submit.")

    from attrisk.spec.loading import load_spec
    from attrisk.workflows import submit as jobs

    progress = Progress()
    if spec is not None:
        follow = jobs.submit(load_spec(spec), out, workers, address, progress, hardens=harden)
    if detach:
        show(follow)
    elif follow is not None:
        raise typer.Exit(jobs.follow(follow, address, progress))
    elif status is not None:
        show(printable(jobs.status(status, address)))
    elif stop is not None:
        show(printable(jobs.stop(stop, address)))


class WebhookFormat(StrEnum):
    JSON = "json"
    SLACK = "slack"
    TEAMS = "teams"
    GOOGLE_CHAT = "google-chat"


def scan_command(
    specs: Annotated[list[str], typer.Argument(metavar="SPEC", help="The audits' YAML specs.")],
    history: Annotated[str, _option("DIR", "The history: a path or an s3:// address.")],
    cron: Annotated[
        str | None, _option("EXPR", "Keep running, and scan at these times: '30 2 * * *'.")
    ] = None,
    timezone: Annotated[
        str | None, _option("ZONE", "The time zone of --cron.  [default: this machine's]")
    ] = None,
    keep: Annotated[int, _option("N", "Run folders to keep for each audit.", min=1)] = 10,
    webhook: Annotated[str | None, _option("URL", "Where to post alerts.", envvar="ATTRISK_WEBHOOK")] = None,
    webhook_format: Annotated[
        WebhookFormat, typer.Option(help="The body that the webhook takes.", envvar="ATTRISK_WEBHOOK_FORMAT")
    ] = WebhookFormat.JSON,
    prometheus: Annotated[str | None, _option("FILE", "Write metrics to this Prometheus text file.")] = None,
    accept: Annotated[
        bool,
        typer.Option("--accept", help="First accept each audit's last run, as what later ones are held to."),
    ] = False,
    mlflow: MLflowOption = False,
    executor: ExecutorOption = ExecutorChoice.AUTO,
    workers: WorkersOption = None,
    address: AddressOption = None,
) -> None:
    """Audit what has changed since the last scan. A significant rise gives status 3."""
    from attrisk.core.locations import Location
    from attrisk.report.scans_page import scan_lines
    from attrisk.runtime.executor import Execution
    from attrisk.store.history import History
    from attrisk.workflows.scan.audit_process import audit_in_subprocess
    from attrisk.workflows.scan.scanner import Scanner
    from attrisk.workflows.scan.schedule import Schedule, repeat
    from attrisk.workflows.scan.webhook import Webhook

    if timezone is not None and cron is None:
        raise InputError("--timezone applies to --cron. Add that, or leave it out.")
    if accept and cron is not None:
        raise InputError("--accept with --cron would accept every run unseen. Scan once with --accept alone.")
    progress = Progress()
    scanner = Scanner(
        History(Location.of(history)),
        partial(
            audit_in_subprocess, execution=Execution(executor.value, workers, address), progress=progress
        ),
        progress,
        keep,
        Webhook(webhook, webhook_format.value) if webhook else None,
        Location.of(prometheus) if prometheus else None,
        accept,
        mlflow,
    )
    scanner.check(specs)

    def scan() -> ExitStatus:
        found = scanner.scan(specs)
        for scan_log in found.scan_logs:
            show("\n".join(scan_lines(scan_log.name, scan_log.scans[-1])))
        for problem in found.problems:
            progress.say(f"attrisk: {problem}")
        return found.exit_status

    if cron is None:
        raise typer.Exit(int(scan()))
    schedule = Schedule.parse(cron, timezone)
    scanner.history.check()
    repeat(scan, schedule, progress)


def diff_command(
    before: Annotated[str, typer.Argument(metavar="BEFORE", help="The earlier run's folder.")],
    after: Annotated[str, typer.Argument(metavar="AFTER", help="The later run's folder.")],
    json: JsonOption = False,
) -> None:
    """Show what changed between two runs."""
    from attrisk.report.terminal import diff_text
    from attrisk.workflows.diff import diff

    comparison = diff(before, after)
    show(comparison.model_dump_json(indent=2) if json else diff_text(comparison))


def reproduce_command(
    data: Annotated[str, _option("DIR", "The folder that holds the papers' data.")],
    out: Annotated[str, _option("DIR", "Where the targets and runs go.")] = "attrisk-papers",
    only: Annotated[
        list[str] | None, _option("NAME", "adult, adult-partial, gss, steak or proxies. May be repeated.")
    ] = None,
    executor: ExecutorOption = ExecutorChoice.AUTO,
    workers: WorkersOption = None,
) -> None:
    """Run both papers' experiments beside their figures. The same command resumes.

    DIR, or a folder inside it, holds the CSV files from the `data` folder of
    github.com/smehnaz/black-boxMIAI, and adult.data and adult.test from the Adult data set of the UCI Machine
    Learning Repository.
    """
    from attrisk.core.locations import Location
    from attrisk.runtime.executor import Execution
    from attrisk.workflows.reproduce.experiments import reproduce

    names = [name.strip() for given in only or () for name in given.split(",")]
    folder, progress, execution = Location.of(out), Progress(), Execution(executor.value, workers)
    for comparison in reproduce(Path(data).expanduser(), folder, names, execution, progress):
        show(f"{comparison}\n")
    progress.say(f"Each experiment's report.html is in a folder of {folder}.")


COMMANDS: tuple[Callable[..., None], ...] = (
    demo_command,
    init_command,
    plan_command,
    run_command,
    harden_command,
    report_command,
    proxies_command,
    submit_command,
    scan_command,
    diff_command,
    reproduce_command,
)
