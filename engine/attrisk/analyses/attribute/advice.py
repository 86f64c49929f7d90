"""Say what a finding means, whether it is the model's doing or the data's, and which changes would help."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from attrisk.analyses.analysis import stricter
from attrisk.analyses.attribute.scenarios import (
    HINTS_COUNT_ABOVE,
    added_on_train,
    certain_about,
    hottest_group,
    memorised_groups,
    memorised_hints,
    subject_of,
    worst_scenario,
)
from attrisk.core.errors import listing
from attrisk.core.text import quoted
from attrisk.feed.target import Target
from attrisk.formats.summary import AnyVerdict, Check, Finding, Remedy
from attrisk.policy.gate import Explanation
from attrisk.policy.remedies import framed, remedy

_MODEL, _DATA = "The model's doing.", "The data's doing."
_WHY_MOVED = {
    False: "through which the model can read the column",
    True: "from which the column can be guessed in part. Only memorisation counts there",
}
_ROOM = 0.7  # of a limit, which the interval may take up; the best of several attacks lies a little above 0


@dataclass(frozen=True)
class Advisor:
    """Explains one of an audit's findings. Each change that it proposes rests on the audit's figures."""

    finding: Finding
    findings: Sequence[Finding]
    margin: float
    target: Target | None = None
    """None once only the summary is left."""

    def explain(self, verdict: AnyVerdict) -> Explanation:
        finding, secret, words = self.finding, subject_of(self.finding), Explanation()
        if verdict == "memorised":
            hints = memorised_hints(finding, self.margin)
            hinted = f" It remembers their {quoted(hints)}, from which that can be guessed." if hints else ""
            words = Explanation(f"{_memorised(finding, self.margin)}{_through(finding)}{hinted}")
        elif verdict == "inferable":
            words = _inferable(finding, self.margin)
        elif verdict == "none-detected" and finding.is_used:
            words = Explanation(
                f"No attack that queries the model inferred {secret} noticeably better than chance.",
                first=[
                    f"Every attack's interval lies within {2 * self.margin:g} of 0, and no hot "
                    f"spot was found."
                ],
            )
        elif verdict == "none-detected":
            words = Explanation(
                f"The model does not use {secret}, and no input reveals it outright.",
                first=[
                    "The model's answers do not move with this column, and no other input stands in for it."
                ],
            )
        elif verdict == "inconclusive" and finding.twins:
            words = Explanation(f"The model may read {secret} through inputs that no attack varied.")
        moved = [
            f"The attacks also moved {listing(names)}, {why}."
            for is_hint, why in _WHY_MOVED.items()
            if (names := _moved(finding, is_hint=is_hint))
        ]
        return words._replace(last=moved if verdict != "not-assessed" else [])

    def mends(self, verdict: AnyVerdict, check: Check | None, checks: Sequence[Check]) -> Iterator[Remedy]:
        hints = () if self.finding.is_used else memorised_hints(self.finding, HINTS_COUNT_ABOVE)
        is_on_memorising = check.limit == "max_memorisation" if check else verdict == "memorised"
        if hints and is_on_memorising:
            yield self._stricter
            yield framed(remedy("leave-out", columns=list(hints)), "If that is not enough,")
        elif check is None:
            decide = "Decide whether its users may infer this. If not,"
            yield self._stricter if verdict == "memorised" else framed(self._leave_out, decide)
        elif check.outcome != "breached":
            yield from self._to_decide(check)
        elif check.limit == "max_memorisation":
            yield from self._against_memorisation(check, checks)
        else:
            yield from self._against_exposure(check)
        yield from (remedy("other-model", model=name) for name in beaten_by(self.finding, self.findings)[:1])

    def _to_decide(self, check: Check) -> Iterator[Remedy]:
        if self.finding.is_used:
            yield self._leave_out
        elif not check.more_records:
            yield remedy("check-training")
        is_suspect = check.limit == "max_memorisation" and check.measured and check.measured.low > 0
        if is_suspect and self._can_be_shown(check):
            yield framed(self._stricter, "To keep the column,")

    def _against_memorisation(self, check: Check, checks: Sequence[Check]) -> Iterator[Remedy]:
        if any(one.outcome == "breached" and one is not check for one in checks):
            yield framed(self._stricter, "To keep the column, also")
        elif self._can_be_shown(check):
            yield self._stricter
            yield framed(self._leave_out, "If that is not enough,")
        else:
            yield self._leave_out
            yield framed(self._stricter, "To keep the column,", "The limit will also take more records.")

    def _against_exposure(self, check: Check) -> Iterator[Remedy]:
        finding, scenario = self.finding, worst_scenario(self.finding)
        yield self._leave_out if finding.is_used else remedy("hide-scores")
        if check.limit != "max_exposure":
            return
        baselines = {
            "the label alone reveals": scenario.label_rule,
            "the other columns reveal": scenario.imputation,
        }
        for source, figure in baselines.items():
            if figure and figure.low > check.at_most:
                yield remedy("below-baseline", source=source, figure=figure.value, limit=check.at_most)
                break
        # The what-ifs are of the overall figure under full knowledge, so they promise nothing about another.
        if _moved(finding, is_hint=False) == finding.scenarios[0].linked and not scenario.unknown:
            for what_if in finding.what_ifs:
                if what_if.exposure and what_if.exposure.abs_bound <= check.at_most:
                    yield remedy("coarser", answers=what_if.change, figure=what_if.exposure.value)
                    break

    def _can_be_shown(self, check: Check) -> bool:
        """Tell whether the records are enough to show that a model which memorises nothing meets a limit."""
        gap = self.finding.memorisation
        return gap is None or gap.high - gap.value < _ROOM * check.at_most

    @functools.cached_property
    def _stricter(self) -> Remedy:
        return stricter(self.target, self.finding.records["train"] + self.finding.left_out["train"])

    @property
    def _leave_out(self) -> Remedy:
        """Advise to leave out the column, and the first set of stand-ins, which was found to be enough."""
        finding = self.finding
        named = finding.model, finding.blank_of or finding.sensitive
        main = next((one for one in self.findings if (one.model, one.sensitive) == named), finding)
        # A model that lacks the column is not attacked on its blanks, unless an input marks them.
        through = _stand_ins(main) + (() if finding.is_input else _stand_ins(finding))
        through += memorised_hints(finding, self.margin)
        if not (names := list(dict.fromkeys([main.sensitive] * main.is_input + list(through)))):
            return remedy("restrict")
        rest = "" if finding.blank_of or finding.twins else "No other input reveals it outright."
        return framed(remedy("leave-out", columns=names), after=rest)


def _stand_ins(finding: Finding) -> tuple[str, ...]:
    declared = finding.scenarios[0].linked
    found = (one.linked for one in finding.scenarios if one.linked != declared and not one.through_hints)
    return next(found, declared)


def _moved(finding: Finding, *, is_hint: bool) -> tuple[str, ...]:
    """Name the inputs that moved with the column: those that only hint at it, or the others."""
    own = (one for one in finding.scenarios if one.through_hints == is_hint)
    return tuple(dict.fromkeys(name for one in own for name in one.linked))


def _memorised(finding: Finding, margin: float) -> str:
    secret, gap = subject_of(finding), finding.memorisation
    if not (gap and gap.low > margin):
        if groups := [one for one in memorised_groups(finding.scenarios) if one.memorisation.low > margin]:
            whom = f"the {groups[0].n:,} people with {groups[0].description} that it was trained on"
            return f"It gives away {secret} for {whom}, more than for others like them."
        if few := certain_about(finding.scenarios):
            what = f"whether they left {quoted([finding.blank_of])} blank" if finding.blank_of else secret
            return f"For about {few.n:,} of the people that it was trained on, it singles out {what}."
    return f"It gives away {secret} for the people that it was trained on, beyond patterns in the population."


def _through(finding: Finding) -> str:
    linked = worst_scenario(finding).linked
    return f" It reads that through {quoted(linked)}." if linked else ""


def _inferable(finding: Finding, margin: float) -> Explanation:
    secret, scenario, exposure = subject_of(finding), worst_scenario(finding), finding.exposure
    added = added_on_train(finding.scenarios)
    is_added = bool(added and added.low > margin)
    if exposure and exposure.low > margin:
        can = f"Someone who queries the model can infer {secret}."
        figure, imputation, rule = exposure, scenario.imputation, scenario.label_rule
    elif (group := hottest_group(finding)) and group.exposure:
        can = f"Someone who queries the model can infer {secret} where {group.description}."
        figure, imputation, rule = group.exposure, group.imputation, group.label_rule
    elif is_added:
        return Explanation(
            f"Its answers help someone who knows other people's values to infer {secret}.", _MODEL
        )
    else:
        return Explanation(
            f"Someone who queries the model can infer {secret} for some people.", "Cause not known."
        )
    can += _through(finding)
    unsure = _doubt_about_memorising(finding, margin)
    baselines = [one for one in (imputation, rule) if one]
    is_above = all(figure.low > one.high for one in baselines)
    if is_added or (is_above and imputation):
        return Explanation(f"{can} That is more than the data tells without the model.{unsure}", _MODEL)
    if is_above or all(one.low <= margin for one in baselines):
        return Explanation(f"{can} What the data tells by itself is not clear.{unsure}", "Cause not known.")
    return Explanation(
        f"{can} It can be guessed as well without the model, from patterns in the data.{unsure}", _DATA
    )


def _doubt_about_memorising(finding: Finding, margin: float) -> str:
    if finding.memorisation is None:
        return " Without a holdout, memorisation is not ruled out."
    # Memorisation is measured over everybody, so it says little about the few in a hot spot.
    is_hot_spot = not (finding.exposure and finding.exposure.low > margin)
    is_open = is_hot_spot or finding.memorisation.high > 2 * margin
    return " Memorisation is neither shown nor ruled out." if is_open else ""


def beaten_by(finding: Finding, findings: Sequence[Finding]) -> tuple[str, ...]:
    """Name the models that are at least as accurate as a finding's, and clearly less exposed."""
    return tuple(other.model for other in findings if _beats(other, finding))


def _beats(one: Finding, other: Finding) -> bool:
    """Tell whether one model is at least as accurate as another, and clearly less exposed.

    Accuracy on the training split would favour the model that memorises, so only the holdout's counts.
    """
    if one.sensitive != other.sensitive or one.exposure is None or other.exposure is None:
        return False
    if all("holdout" in finding.target_accuracy for finding in (one, other)):
        as_accurate = one.target_accuracy["holdout"] >= other.target_accuracy["holdout"]
    else:
        ours, theirs = (finding.target_error.get("holdout") for finding in (one, other))
        as_accurate = ours is not None and theirs is not None and ours <= theirs
    return as_accurate and one.exposure.abs_bound < other.exposure.low
