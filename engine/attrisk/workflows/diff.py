"""`attrisk diff`: compare two runs, what went in and what came out, and say which rises are significant."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from attrisk.analyses.attribute.scenarios import certain_about, headline_figures, memorised_groups
from attrisk.analyses.intervals import difference, share
from attrisk.analyses.membership.evidence import TIMES_CHANCE
from attrisk.core.errors import listing
from attrisk.core.limits import FALSE_POSITIVES
from attrisk.core.locations import Location
from attrisk.formats.history import (
    Change,
    Measure,
    RunComparison,
    TrackedFigure,
    TrackedFinding,
    VerdictChange,
)
from attrisk.formats.manifest import Manifest
from attrisk.formats.summary import AnyVerdict, Estimate, Finding, Membership, Summary
from attrisk.result import load
from attrisk.store.run_folder import RunFolder

_OTHER_METHOD = (
    "The two releases measure differently, so no figure is compared. Audit the earlier model again."
)
LEAST_RISE = 0.01
"""With millions of records any change is significant; one below this would not show in a report."""
# Data and models are compared by their hashes, so that moving a file is no change.
_NOT_SETTINGS = ("harden", "name", "data", "models", "shard_rows")


class _Ruled(NamedTuple):
    verdict: AnyVerdict
    accuracy: Mapping[str, float]
    error: Mapping[str, float | None]


def tracked_findings(summary: Summary) -> tuple[TrackedFinding, ...]:
    """Extract the figures of a summary that are followed from run to run."""
    findings = (
        TrackedFinding(
            model=one.model, sensitive=one.sensitive, verdict=one.verdict, figures=tuple(_figures(one))
        )
        for one in summary.findings
    )
    return (*findings, *map(_tracked_membership, summary.membership))


def _tracked_membership(membership: Membership) -> TrackedFinding:
    """Follow the share of members found. Groups are left out where the holdout's own shift may move them."""
    groups = membership.groups if membership.explained is None else ()
    shares = [("", "", membership.tpr), *((one.group_by, one.group, one.tpr) for one in groups)]
    figures = tuple(
        TrackedFigure(measure="membership", group_by=group_by, group=group, **tpr.model_dump())
        for group_by, group, tpr in shares
        if tpr
    )
    return TrackedFinding(model=membership.model, sensitive=None, verdict=membership.verdict, figures=figures)


def changes(before: Sequence[TrackedFinding], after: Sequence[TrackedFinding]) -> tuple[Change, ...]:
    """List each overall figure's change, and any other that is significant."""
    names = {later.model for later in after}
    found = (change for later in after for change in _changes(_predecessor(later, before, names), later))
    return tuple(change for change in found if change.is_overall or change.direction)


def compare(before: Summary, after: Summary, inputs: Sequence[str] = ()) -> RunComparison:
    """Compare two summaries. `inputs` says how what was audited differs."""
    old, new = _verdicts(before), _verdicts(after)
    is_comparable = before.method == after.method
    return RunComparison(
        inputs=tuple(inputs) if is_comparable else (_OTHER_METHOD,),
        verdicts=tuple(_verdict_change(*key, old.get(key), new.get(key)) for key in old | new),
        changes=changes(tracked_findings(before), tracked_findings(after)) if is_comparable else (),
        policy_before=before.policy.outcome if before.policy else None,
        policy_after=after.policy.outcome if after.policy else None,
    )


def _verdicts(summary: Summary) -> dict[tuple[str, str | None], _Ruled]:
    ruled: dict[tuple[str, str | None], _Ruled] = {
        (one.model, one.sensitive): _Ruled(one.verdict, one.target_accuracy, one.target_error)
        for one in summary.findings
    }
    return ruled | {
        (one.model, None): _Ruled(one.verdict, {} if one.error else one.accuracy, one.error)
        for one in summary.membership
    }


def _verdict_change(
    model: str, sensitive: str | None, before: _Ruled | None, after: _Ruled | None
) -> VerdictChange:
    has_holdouts = all("holdout" in (one.accuracy or one.error) for one in (before, after) if one)
    split: Literal["train", "holdout"] = "holdout" if has_holdouts else "train"
    return VerdictChange(
        model=model,
        sensitive=sensitive,
        before=before.verdict if before else None,
        after=after.verdict if after else None,
        accuracy_before=before.accuracy.get(split) if before else None,
        accuracy_after=after.accuracy.get(split) if after else None,
        accuracy_on=split,
        error_before=before.error.get(split) if before else None,
        error_after=after.error.get(split) if after else None,
    )


def _figures(finding: Finding) -> Iterator[TrackedFigure]:
    """List a finding's figures. Slices are left out, since each run finds its own."""
    scenarios = finding.scenarios
    exposure, memorisation, added = headline_figures(scenarios)
    full = next((one for one in scenarios if one.is_used), scenarios[0])
    groups = [group for group in full.groups if group.kind in ("subgroup", "intersection")]
    found: list[tuple[Measure, str, str, Estimate | None]] = [
        ("exposure", "", "", exposure),
        ("memorisation", "", "", memorisation),
        ("added", "", "", added),
    ]
    found += [("exposure", group.group_by, group.group, group.exposure) for group in groups]
    found += [("advantage", "", value.value, value.advantage) for value in full.values]
    found += [
        ("memorisation", gap.group_by, gap.group, gap.memorisation)
        for gap in memorised_groups(scenarios)
        if gap.kind == "label"
    ]
    if few := certain_about(scenarios):
        found.append(("certainty", "", "", share(few.n, (finding.people or finding.records)["train"])))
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
        figure = tracked.overall(tracked.main_measure)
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
        chance = TIMES_CHANCE * FALSE_POSITIVES if figure.measure == "membership" else 0
        direction = _direction(before, after, chance) if before and after else None
        if figure.measure == "membership" and figure.is_overall and direction != "fell":
            # Only the verdict knows what a shifted holdout explains.
            is_new = before is None or direction == "rose"
            direction = "rose" if is_new and later.verdict == "identifiable" else None
        # The model did not take this column, or it was not attacked, and now it leaks.
        if before is None and figure.title == "exposure" and later.verdict in ("memorised", "inferable"):
            direction = "rose"
        if figure.measure == "certainty":  # its size hangs on the cut, so only its coming counts
            was_tested = earlier is not None and earlier.overall("memorisation") is not None
            direction = "rose" if before is None and was_tested else None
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


def _direction(before: Estimate, after: Estimate, chance: float) -> Literal["rose", "fell"] | None:
    """Tell whether a figure rose or fell significantly.

    The higher figure must itself be above `chance`: a move from below chance up to chance is no leak.
    """
    change = difference(after, before)
    if abs(change.value) < LEAST_RISE:
        return None
    if change.low > 0 and after.low > chance:
        return "rose"
    return "fell" if change.high < 0 and before.low > chance else None


def diff(before: str, after: str) -> RunComparison:
    summaries = load(before).summary, load(after).summary
    old, new = (RunFolder(Location.of(folder)).manifest() for folder in (before, after))
    assert old is not None
    assert new is not None
    return compare(*summaries, inputs=list(_input_changes(old, new)))


def _input_changes(old: Manifest, new: Manifest) -> Iterator[str]:
    for split in _differing(old.data.records, new.data.records):
        was, now = old.data.records.get(split, 0), new.data.records.get(split, 0)
        yield f"The {split} records went from {was:,} to {now:,}."
    if old.data.label != new.data.label:
        yield f"The label went from {old.data.label!r} to {new.data.label!r}."
    if columns := old.data.changed_columns(new.data):
        yield f"The data differs in {listing(columns)}."
    if columns := sorted(old.data.columns.keys() ^ new.data.columns.keys()):
        yield f"Only one of the runs reads {listing(columns)}."
    for name in _differing(old.models, new.models):
        fate = "is new" if name not in old.models else "changed" if name in new.models else "has gone"
        yield f"The model {name!r} {fate}."
    if keys := _differing(_settings(old), _settings(new)):
        yield f"The spec differs in {listing(keys)}."
    for name in _differing(old.versions, new.versions):
        yield f"{name} went from {old.versions.get(name, 'none')} to {new.versions.get(name, 'none')}."


def _settings(manifest: Manifest) -> dict[str, Any]:
    kept = {key: value for key, value in manifest.spec.items() if key not in _NOT_SETTINGS}
    about_data = {f"data.{key}": manifest.spec["data"].get(key) for key in ("also_known", "person")}
    return kept | about_data


def _differing(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    return [key for key in {**old, **new} if old.get(key) != new.get(key)]
