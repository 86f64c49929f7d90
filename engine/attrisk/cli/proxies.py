"""`attrisk proxies`."""

import csv
import re
from typing import Annotated, Any

import typer

from attrisk.cli.options import AddressOption, ExecutorChoice, ExecutorOption, JsonOption, WorkersOption
from attrisk.errors import InputError

_OVERRIDE = re.compile(r"(.+?)=([a-z-]+):(.*)", re.DOTALL)


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


def command(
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
    from attrisk.jobs.execution import Execution
    from attrisk.jobs.proxies import run_proxies
    from attrisk.locations import Location
    from attrisk.report.progress import Progress
    from attrisk.spec.data import ReadOptions
    from attrisk.spec.proxies import ProxySpec
    from attrisk.spec.validation import validate
    from attrisk.store.folder import REPORT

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
    print(result.summary.model_dump_json(indent=2) if json else result)
    progress.say(f"Report: {folder / REPORT}")


def _names(given: list[str] | None) -> list[str]:
    rows = csv.reader([" ".join(text.splitlines()) for text in given or ()], skipinitialspace=True)
    return [name.strip() for row in rows for name in row if name.strip()]


def _override(given: str) -> tuple[str, dict[str, str]]:
    if not (parts := _OVERRIDE.fullmatch(given)):
        raise InputError(f"--override {given!r} needs a reason. Write it as 'age=not-flagged:public anyway'.")
    return parts[1], {"status": parts[2], "reason": parts[3]}
