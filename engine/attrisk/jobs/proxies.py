"""Find the potentially private columns of a table."""

import os
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import pandas as pd
from pydantic import ValidationError

from attrisk.data.sources import Source, describe
from attrisk.data.staging import header, stage
from attrisk.data.table import Table
from attrisk.errors import InputError
from attrisk.jobs.execution import Execution
from attrisk.locations import Location
from attrisk.proxies.model import Proxies
from attrisk.proxies.naming import resolve
from attrisk.proxies.search import search
from attrisk.report.page import notebook_view
from attrisk.report.progress import Progress
from attrisk.report.proxies import proxies_page, proxies_text
from attrisk.spec.data import ReadOptions
from attrisk.spec.proxies import ProxySpec, Status
from attrisk.spec.validation import validate
from attrisk.store.folder import PROXIES, REPORT, RunFolder

_SECONDS_PER_COUNT = 4e-10  # for one record and one pair of columns


@dataclass(frozen=True, repr=False)
class ProxyResult:
    """What `find_proxies` found."""

    summary: Proxies
    """All that proxies.json holds."""

    @property
    def status(self) -> dict[str, Status]:
        """Each column's status. Those that could not be compared are in `left_out` instead."""
        return self.summary.status

    @property
    def flagged(self) -> tuple[str, ...]:
        """The potentially private columns."""
        return self.summary.flagged

    @property
    def left_out(self) -> dict[str, str]:
        return self.summary.left_out

    @property
    def distance(self) -> dict[str, dict[str, int]]:
        """From target to predictor, 0 to 9."""
        return self.summary.distance

    @property
    def findings(self) -> pd.DataFrame:
        """One row for each column and each other that it stands in for."""
        rows = [
            (column, self.status[column], link.column, link.strength, link.distance, link.filters)
            for column, links in self.summary.stands_in_for.items()
            for link in links
        ]
        return pd.DataFrame(
            rows, columns=["column", "status", "stands_in_for", "strength", "distance", "filters"]
        )

    @property
    def metrics(self) -> pd.DataFrame:
        """The distances, with one row for each target and predictor."""
        rows = [(target, *pair) for target, row in self.distance.items() for pair in row.items()]
        return pd.DataFrame(rows, columns=["target", "predictor", "distance"])

    def to_html(self) -> str:
        """The report: one self-contained page."""
        return proxies_page(self.summary)

    def __repr__(self) -> str:
        return proxies_text(self.summary)

    def _repr_html_(self) -> str:
        return notebook_view(self.to_html())


def find_proxies(
    table: Source,
    private: str | Iterable[str],
    *,
    out: str | os.PathLike[str] | None = None,
    data: Mapping[str, Any] | None = None,
    executor: str = "auto",
    workers: int | None = None,
    address: str | None = None,
    progress: bool = False,
    seed: int = 0,
    **settings: Any,
) -> ProxyResult:
    """Find the columns that stand in for the `private` ones. No model is needed.

    `table` is a DataFrame, a file or several files. `data` takes the reading keys of a spec's `data:`, such
    as `columns`, and `settings` the keys of its `proxies:`, such as `exclude` and `overrides`. With `out`,
    proxies.json and report.html are written to that folder.
    """
    is_one = isinstance(private, str) or not isinstance(private, Iterable)
    return run_proxies(
        table,
        [str(private)] if is_one else [str(name) for name in private],
        read=validate(ReadOptions, dict(data or {}), "find_proxies, data"),
        options=validate(ProxySpec, settings, "find_proxies"),
        out=None if out is None else Location.of(out),
        execution=Execution(executor, workers, address),
        progress=Progress(quiet=not progress),
        seed=seed,
    )


def run_proxies(
    source: Source,
    private: Sequence[str],
    *,
    read: ReadOptions,
    options: ProxySpec,
    out: Location | None,
    execution: Execution,
    progress: Progress,
    seed: int = 0,
) -> ProxyResult:
    """Read a table, search it and write the results. Bad input is refused before the folder is made."""
    if options.attack:
        raise InputError("`attack` needs a model. Set it under `proxies:` in an audit's spec.")
    folder = None if out is None else _ProxiesFolder(out)
    if folder:
        folder.refuse_if_foreign()
    columns = header(source, read)
    private, options = resolve(columns, private, options, describe(source))
    with progress.stage("Reading", 1):
        table = stage({"train": source}, read, private, others=True)
    with execution.open(_estimate_seconds(table), None) as executor:
        proxies = search(table, private, options, executor, progress.stage, seed)
    if folder:
        with folder.held():
            (folder / PROXIES).write_bytes(proxies.model_dump_json(indent=1).encode())
            (folder / REPORT).write_bytes(proxies_page(proxies).encode())
    return ProxyResult(proxies)


def _estimate_seconds(table: Table) -> float:
    """How long the part of the search that workers can share would take in process."""
    return sum(table.sizes.values()) * len(table.columns) ** 2 / 2 * _SECONDS_PER_COUNT


class _ProxiesFolder(RunFolder):
    def foreign(self, names: Set[str]) -> Set[str]:
        try:
            Proxies.model_validate_json((self / PROXIES).read_bytes())
        except (OSError, ValidationError):
            return names
        return names - {PROXIES, REPORT}
