"""The results that programs get back, and `load`, which opens a finished run."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from attrisk.core.errors import InputError, raise_if_passing
from attrisk.core.locations import Location
from attrisk.formats import tables
from attrisk.formats.hardening import Hardening
from attrisk.formats.proxies import Proxies
from attrisk.formats.summary import Finding, Membership, Summary
from attrisk.report.audit_page import audit_page
from attrisk.report.hardening import hardening_page, hardening_text
from attrisk.report.html import notebook_view
from attrisk.report.markdown import markdown_summary
from attrisk.report.proxies_page import proxies_page, proxies_text
from attrisk.report.terminal import closing_table
from attrisk.spec.sections import Status
from attrisk.store.run_folder import (
    GUESSES,
    MARKDOWN,
    MEMBERSHIP_RISK,
    METRICS,
    PROXIES,
    REPORT,
    RISK,
    SUMMARY,
    RunFolder,
)

if TYPE_CHECKING:
    import pandas as pd


class Result:
    """What an audit found. Get one from `audit`, `run` or `load`; its tables are read when first used."""

    def __init__(self, folder: RunFolder, summary: Summary) -> None:
        self._folder, self._summary = folder, summary

    @property
    def summary(self) -> Summary:
        """All of `summary.json`: the findings, the policy's result and the warnings."""
        return self._summary

    @property
    def findings(self) -> tuple[Finding, ...]:
        """One for each model and sensitive column."""
        return self._summary.findings

    @property
    def membership(self) -> tuple[Membership, ...]:
        """One for each model, if the spec asks whether its members can be told."""
        return self._summary.membership

    @property
    def exit_status(self) -> int:
        """0 within policy or without one, 3 breached, 4 undecided."""
        return int(self._summary.exit_status)

    @property
    def folder(self) -> str:
        """The run folder. A temporary one is deleted with this result."""
        return str(self._folder)

    @cached_property
    def metrics(self) -> "pd.DataFrame":
        """Every metric, for each scenario, split, attack and group."""
        return self._table(METRICS)

    @cached_property
    def guesses(self) -> "pd.DataFrame":
        """Each attack's guess for each record. As sensitive as the data."""
        return self._table(GUESSES) if self.findings else tables.GUESS_COLUMNS.empty_table().to_pandas()

    @cached_property
    def risk(self) -> "pd.DataFrame":
        """The most exposed training records, ranked. As sensitive as the data."""
        return self._table(RISK)

    @cached_property
    def membership_risk(self) -> "pd.DataFrame":
        """The training records whose membership is easiest to tell, ranked. As sensitive as the data."""
        if not self.membership:
            return tables.MEMBERSHIP_RISK_COLUMNS.empty_table().to_pandas()
        return self._table(MEMBERSHIP_RISK)

    @cached_property
    def proxies(self) -> Proxies | None:
        """The search for potentially private columns, if the spec asked for it."""
        stored = self._folder / PROXIES
        return Proxies.model_validate_json(stored.read_bytes()) if stored.is_file() else None

    def to_html(self) -> str:
        """Render the report: one self-contained page."""
        return audit_page(self._summary, self.proxies)

    def to_markdown(self) -> str:
        """Render a summary for a pull request."""
        return markdown_summary(self._summary)

    def __repr__(self) -> str:
        return closing_table(self._summary)

    def _repr_html_(self) -> str:
        return notebook_view(self.to_html())

    def _table(self, name: str) -> "pd.DataFrame":
        import pyarrow as pa
        import pyarrow.parquet as pq

        stored = self._folder / name
        try:
            return stored.patiently(
                lambda: pq.read_table(
                    stored.path, filesystem=stored.filesystem, page_checksum_verification=True
                )
            ).to_pandas()
        except (OSError, pa.ArrowException) as error:
            raise_if_passing(error, stored)
            raise InputError(
                f"{stored} is missing or damaged. Run the audit again into {self._folder}."
            ) from None


def load(folder: str | os.PathLike[str]) -> Result:
    """Open the folder of a finished run, written by this release or any earlier one.

    Args:
        folder: The run folder, as a path or an `s3://` address.

    Raises:
        InputError: It is no run folder, its run has not finished, or it is damaged.
    """
    run = RunFolder(Location.of(folder))
    manifest = run.manifest()
    if manifest is None:
        raise InputError(f"{run} is not a run folder: it has no manifest.json of attrisk's. Check the path.")
    if manifest.status != "done":
        raise InputError(f"The run in {run} has not finished. The command that began it resumes it.")
    try:
        summary = Summary.model_validate_json((run / SUMMARY).read_bytes())
    except (FileNotFoundError, ValidationError):
        raise InputError(f"{run / SUMMARY} is missing or damaged. Run the audit again into {run}.") from None
    if not summary.rulings:
        from attrisk.analyses.migration import with_rulings

        summary = with_rulings(summary)
    return Result(run, summary)


def rendered_reports(result: Result) -> dict[str, bytes]:
    """Render `report.html` and `summary.md`, by their names in the run folder."""
    return {REPORT: result.to_html().encode(), MARKDOWN: result.to_markdown().encode()}


@dataclass(frozen=True, repr=False)
class HardenResult:
    """What `harden` found."""

    model: Any
    """The fitted model that meets the policy, which may be the original; None if there is none."""
    summary: Hardening
    """All that harden.json holds."""
    audit: Result
    """The full audit of that model, or else of the one that came closest."""
    folder: str
    """A temporary one is deleted with `audit`."""

    @property
    def exit_status(self) -> int:
        """0 with a model. Without one, 3 if the closest breaches a limit, and 4 if it is undecided."""
        return self.summary.exit_status

    @property
    def candidates(self) -> "pd.DataFrame":
        """One row for each candidate that the search audited. None of its figures comes from the holdout."""
        import pandas as pd

        changes = ["name", "settings", "without", "answers", "prospect"]
        scores = [f"{figure}{end}" for figure in ("score", "loss") for end in ("", "_low", "_high")]
        rows = []
        for one in (one for one in self.summary.candidates if one.checks):
            both = (one.usefulness.score, one.usefulness.loss) if one.usefulness else ()
            numbers = (number for figure in both for number in (figure.value, figure.low, figure.high))
            row = {name: getattr(one, name) for name in changes} | dict(zip(scores, numbers, strict=False))
            for check in one.checks:
                if check.measured:  # the worst of any sensitive column
                    figure = check.limit.removeprefix("max_")
                    row[figure] = max(row.get(figure, -1), check.measured.value)
            rows.append(row)
        return pd.DataFrame(
            rows, columns=list(dict.fromkeys([*changes, *scores, *(key for row in rows for key in row)]))
        )

    def to_html(self) -> str:
        """Render the page: the frontier, and before beside after."""
        return hardening_page(self.summary)

    def __repr__(self) -> str:
        return hardening_text(self.summary)

    def _repr_html_(self) -> str:
        return notebook_view(self.to_html())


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
    def findings(self) -> "pd.DataFrame":
        """One row for each column and each other that it stands in for."""
        import pandas as pd

        rows = [
            (column, self.status[column], link.column, link.strength, link.distance, link.filters)
            for column, links in self.summary.stands_in_for.items()
            for link in links
        ]
        return pd.DataFrame(
            rows, columns=["column", "status", "stands_in_for", "strength", "distance", "filters"]
        )

    @property
    def metrics(self) -> "pd.DataFrame":
        """The distances, with one row for each target and predictor."""
        import pandas as pd

        rows = [(target, *pair) for target, row in self.distance.items() for pair in row.items()]
        return pd.DataFrame(rows, columns=["target", "predictor", "distance"])

    def to_html(self) -> str:
        """Render the report: one self-contained page."""
        return proxies_page(self.summary)

    def __repr__(self) -> str:
        return proxies_text(self.summary)

    def _repr_html_(self) -> str:
        return notebook_view(self.to_html())
