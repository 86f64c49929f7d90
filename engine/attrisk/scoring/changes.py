"""Compare the findings of two runs, and say which changes are significant rises."""

from collections.abc import Iterator, Sequence
from typing import Literal

from attrisk.formats.history import (
    Change,
    Measure,
    RunComparison,
    TrackedFigure,
    TrackedFinding,
    VerdictChange,
)
from attrisk.formats.summary import Estimate, Finding, Summary
from attrisk.scoring.intervals import difference

LEAST_RISE = 0.01
"""With millions of records any change is significant; one below this would not show in a report."""


def tracked_findings(summary: Summary) -> tuple[TrackedFinding, ...]:
    """Extract the figures of a summary that are followed from run to run."""
    return tuple(
        TrackedFinding(
            model=each.model, sensitive=each.sensitive, verdict=each.verdict, figures=tuple(_figures(each))
        )
        for each in summary.findings
    )


def changes(before: Sequence[TrackedFinding], after: Sequence[TrackedFinding]) -> tuple[Change, ...]:
    """List each overall figure's change, and any other that is significant."""
    names = {later.model for later in after}
    found = (change for later in after for change in _changes(_predecessor(later, before, names), later))
    return tuple(change for change in found if change.is_overall or change.direction)


def compare(before: Summary, after: Summary, inputs: Sequence[str] = ()) -> RunComparison:
    """Compare two summaries. `inputs` says how what was audited differs."""
    old, new = (
        {(each.model, each.sensitive): each.verdict for each in run.findings} for run in (before, after)
    )
    return RunComparison(
        inputs=tuple(inputs),
        verdicts=tuple(
            VerdictChange(model=key[0], sensitive=key[1], before=old.get(key), after=new.get(key))
            for key in old | new
        ),
        changes=changes(tracked_findings(before), tracked_findings(after)),
        policy_before=before.policy.outcome if before.policy else None,
        policy_after=after.policy.outcome if after.policy else None,
    )


def _figures(finding: Finding) -> Iterator[TrackedFigure]:
    """List a finding's figures. Searched slices are left out, since each run finds its own."""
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
            yield TrackedFigure(
                measure=measure, group_by=group_by, group=group, **estimate.bare().model_dump()
            )


def _predecessor(
    later: TrackedFinding, before: Sequence[TrackedFinding], names: set[str]
) -> TrackedFinding | None:
    """Find the finding to compare with: of the same model, else the most exposed that has gone, or of all."""

    def exposure(tracked: TrackedFinding) -> float:
        figure = tracked.overall("exposure")
        return -1 if figure is None else figure.value

    alike = [earlier for earlier in before if earlier.sensitive == later.sensitive]
    same = [earlier for earlier in alike if earlier.model == later.model]
    gone = [earlier for earlier in alike if earlier.model not in names]
    return max(same or gone or alike, key=exposure, default=None)


def _changes(earlier: TrackedFinding | None, later: TrackedFinding) -> Iterator[Change]:
    old, new = (
        {(each.measure, each.group_by, each.group): each for each in tracked.figures} if tracked else {}
        for tracked in (earlier, later)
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
    """Tell whether a figure rose or fell significantly.

    The higher figure must itself be above 0: a move from below chance up to chance is no leak.
    """
    change = difference(after, before)
    if abs(change.value) < LEAST_RISE:
        return None
    if change.low > 0 and after.low > 0:
        return "rose"
    return "fell" if change.high < 0 < before.low else None
