"""What changed between two runs' findings, and which changes are significant rises."""

from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

from attrisk.scoring.findings import Estimate, Finding, Verdict
from attrisk.scoring.intervals import difference
from attrisk.scoring.summary import Outcome, Summary
from attrisk.store.part import Part

Measure: TypeAlias = Literal["exposure", "memorisation", "added", "advantage"]

LEAST_RISE = 0.01
"""With millions of records any change is significant; one below this would not show in a report."""


class Figure(Estimate):
    """One of a finding's three numbers, a subgroup's exposure or a value's advantage."""

    measure: Measure
    group_by: str = ""
    group: str = ""
    """The subgroup, or for an advantage the sensitive value."""

    @property
    def is_overall(self) -> bool:
        return not self.group_by and self.measure != "advantage"

    @property
    def title(self) -> str:
        if self.is_overall:
            return self.measure
        if self.measure == "advantage":
            return f"advantage on the value {self.group}"
        return f"exposure where {self.group_by} is {self.group}"


class Reading(Part):
    """The part of a finding that is followed from run to run."""

    model: str
    sensitive: str
    verdict: Verdict
    figures: tuple[Figure, ...]

    def overall(self, measure: Measure) -> Figure | None:
        return next((each for each in self.figures if each.is_overall and each.measure == measure), None)

    def brief(self) -> "Reading":
        return self.model_copy(update={"figures": tuple(each for each in self.figures if each.is_overall)})


class Change(Part):
    """One figure in two runs."""

    model: str
    sensitive: str
    earlier_model: str | None
    """The model that `before` is of. Giving a model a new name does not hide a rise."""
    figure: str
    is_overall: bool
    before: Estimate | None
    after: Estimate | None
    difference: Estimate | None
    direction: Literal["rose", "fell"] | None
    """None unless the change is significant."""

    def __str__(self) -> str:
        where = f"{self.model}, {self.sensitive}: {self.figure}"
        if self.before is None:
            return f"{where} is {self.after}, and was not measured before"
        against = "" if self.earlier_model == self.model else f" in {self.earlier_model}"
        return f"{where} {self.direction or 'went'} from {self.before}{against} to {self.after}"


class VerdictChange(Part):
    """One model and sensitive column in two runs. A verdict is None where the run lacks the finding."""

    model: str
    sensitive: str
    before: Verdict | None
    after: Verdict | None


class Comparison(Part):
    """What `attrisk diff` says."""

    format_version: Literal[1] = 1
    inputs: tuple[str, ...]
    """What differs in the data, the models, the spec and the libraries."""
    verdicts: tuple[VerdictChange, ...]
    changes: tuple[Change, ...]
    """The three numbers of each finding, and the subgroups and values that changed significantly."""
    policy_before: Outcome | None
    policy_after: Outcome | None


def readings(summary: Summary) -> tuple[Reading, ...]:
    return tuple(
        Reading(
            model=each.model, sensitive=each.sensitive, verdict=each.verdict, figures=tuple(_figures(each))
        )
        for each in summary.findings
    )


def changes(before: Sequence[Reading], after: Sequence[Reading]) -> tuple[Change, ...]:
    names = {later.model for later in after}
    found = (change for later in after for change in _changes(_forerunner(later, before, names), later))
    return tuple(change for change in found if change.is_overall or change.direction)


def compare(before: Summary, after: Summary, inputs: Sequence[str] = ()) -> Comparison:
    old, new = (
        {(each.model, each.sensitive): each.verdict for each in run.findings} for run in (before, after)
    )
    return Comparison(
        inputs=tuple(inputs),
        verdicts=tuple(
            VerdictChange(model=key[0], sensitive=key[1], before=old.get(key), after=new.get(key))
            for key in old | new
        ),
        changes=changes(readings(before), readings(after)),
        policy_before=before.policy.outcome if before.policy else None,
        policy_after=after.policy.outcome if after.policy else None,
    )


def _figures(finding: Finding) -> Iterator[Figure]:
    """Searched slices are left out: each run finds its own."""
    full = finding.scenarios[0]
    groups = [group for group in full.groups if group.kind in ("subgroup", "intersection")]
    found: list[tuple[Measure, str, str, Estimate | None]] = [
        ("exposure", "", "", finding.exposure),
        ("memorisation", "", "", finding.memorisation),
        ("added", "", "", finding.added),
    ]
    found += [("exposure", group.group_by, group.group, group.exposure) for group in groups]
    found += [("advantage", "", value.value, value.advantage) for value in full.values]
    for measure, group_by, group, estimate in found:
        if estimate is not None:
            yield Figure(measure=measure, group_by=group_by, group=group, **estimate.bare().model_dump())


def _forerunner(later: Reading, before: Sequence[Reading], names: set[str]) -> Reading | None:
    """The model of the same name; else the most exposed of those that have gone, or of all."""

    def exposure(reading: Reading) -> float:
        figure = reading.overall("exposure")
        return -1 if figure is None else figure.value

    alike = [earlier for earlier in before if earlier.sensitive == later.sensitive]
    same = [earlier for earlier in alike if earlier.model == later.model]
    gone = [earlier for earlier in alike if earlier.model not in names]
    return max(same or gone or alike, key=exposure, default=None)


def _changes(earlier: Reading | None, later: Reading) -> Iterator[Change]:
    old, new = (
        {(each.measure, each.group_by, each.group): each for each in reading.figures} if reading else {}
        for reading in (earlier, later)
    )
    for key, figure in (old | new).items():
        before, after = (None if each is None else each.bare() for each in (old.get(key), new.get(key)))
        direction = _direction(before, after) if before and after else None
        # The model did not take this column, or it was not attacked, and now it leaks.
        if before is None and figure.title == "exposure" and later.verdict in ("memorised", "inferable"):
            direction = "rose"
        yield Change(
            model=later.model,
            sensitive=later.sensitive,
            earlier_model=earlier.model if earlier else None,
            figure=figure.title,
            is_overall=figure.is_overall,
            before=before,
            after=after,
            difference=difference(after, before) if before and after else None,
            direction=direction,
        )


def _direction(before: Estimate, after: Estimate) -> Literal["rose", "fell"] | None:
    """The higher figure must itself be above 0: a move from below chance up to chance is no leak."""
    change = difference(after, before)
    if abs(change.value) < LEAST_RISE:
        return None
    if change.low > 0 and after.low > 0:
        return "rose"
    return "fell" if change.high < 0 < before.low else None
