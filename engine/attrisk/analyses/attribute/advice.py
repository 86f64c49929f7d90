"""Say what to do about a finding. The advice follows the gate, and each step rests on the audit's figures."""

from collections.abc import Iterator, Sequence
from datetime import date

from attrisk.analyses.attribute.attacks import WITH_MODEL
from attrisk.core.text import quoted, uncapitalised
from attrisk.formats.summary import Check, Finding, Summary
from attrisk.policy.gate import NO_SUBGROUPS
from attrisk.policy.verdicts import checks_of
from attrisk.report.attackers import scores_give_it_away
from attrisk.report.plain_words import worst_scenario

AUDIT_AGAIN = "Audit again whenever the model or its data changes."
ADD_HOLDOUT = "Add `data.holdout`: records of the same population that the model was never trained on."
FEED_RIGHTLY = "Give the model `saved_answers`, or mend what the warnings say about how it is fed."
_ROOM = 0.7  # of a limit, which the interval may take up; the best of several attacks lies a little above 0
_STRONG_HINT = 0.6  # MCC
_LEAF_SHARE = 0.01  # of the training records; docs/report.md has what that was measured to do
_ANY_MODEL = "use larger leaves, early stopping or a stronger penalty"
_STRICTER_SETTINGS = {
    "CV NuSV Radius": _ANY_MODEL,  # these lack the setting that their relatives have
    "Forest Tree": "set `min_samples_leaf={leaf}` or more",
    "HistGradient GradientBoosting": "set `min_samples_leaf={leaf}` and `max_depth=3`",
    "XGB": "set `max_depth=3`, `min_child_weight={weight}` and `learning_rate=0.05`",
    "LGBM LightGBM": "set `min_child_samples={leaf}` and `num_leaves=8`",
    "CatBoost": "set `depth=3`, and stop early",
    "Neighbors": "set `n_neighbors={leaf}` and `weights='uniform'`",
    "MLP": "raise `alpha`, and set `early_stopping=True`",
    "Logistic SVC SVR": "lower `C`",
    "Ridge Lasso ElasticNet Poisson Gamma Tweedie": "raise `alpha`",
    "LinearRegression": "use `Ridge`, with a large `alpha`",
}
"""By words in the model's type, which is all that a report knows of it. The first entry that fits counts."""


def actions(finding: Finding, summary: Summary) -> list[str]:
    """List what to do, the surest step first."""
    checks = checks_of(finding, summary)
    if unmet := [check for check in checks if check.outcome in ("breached", "undecided")]:
        steps = [step for check in sorted(unmet, key=_urgency) for step in _to_meet(check, finding, summary)]
        return list(dict.fromkeys([*steps, *_better_models(finding, summary)]))
    return list(_when_cleared(finding, checks, summary) if checks else _without_limits(finding, summary))


def hardening_advice(summary: Summary) -> list[str]:
    """Name the command that looks for a mended model, if a limit is unmet and another model could meet it."""
    checks = summary.policy.checks if summary.policy else ()
    models = {check.model for check in checks}
    if not any(one.outcome == "breached" or (one.outcome == "undecided" and one.measured) for one in checks):
        return []
    which = " Name the model under `harden.model`." if len(models) > 1 else ""
    command = "`attrisk harden YOUR_SPEC --out hardened`, or `attrisk.harden` in Python"
    return [f"To find a model that meets the policy, run {command}.{which}"]


def _urgency(check: Check) -> tuple[bool, bool]:
    """Put breaches first, and among them exposure: leaving the column out mends memorisation too."""
    return check.outcome != "breached", check.limit == "max_memorisation"


def _when_cleared(finding: Finding, checks: Sequence[Check], summary: Summary) -> Iterator[str]:
    if ends := [check.acceptance.until for check in checks if check.acceptance]:
        yield renew_by(min(ends))
        return
    first = "Keep people's own scores private." if scores_give_it_away(finding, summary) else "Nothing now."
    yield f"{first} {AUDIT_AGAIN}"
    if not finding.is_used and finding.imputation and finding.imputation.low > _STRONG_HINT:
        yield "The other columns hint strongly at it. If an input follows from it, list that under `linked`."
    if finding.verdict == "memorised" and all(check.limit != "max_memorisation" for check in checks):
        yield "The policy has no `max_memorisation`, and so allows this. Check that you mean that."


def _without_limits(finding: Finding, summary: Summary) -> Iterator[str]:
    if finding.verdict == "memorised":
        yield f"Retrain it {_regularisation_advice(finding, summary)}"
    elif finding.verdict == "inferable":
        remedy = uncapitalised(_leave_out(finding, summary))
        yield f"Decide whether its users may infer this. If not, {remedy}"
    elif finding.verdict == "none-detected":
        yield f"Read what was not tested. {AUDIT_AGAIN}"
    elif finding.more_records:
        yield more_records(finding.more_records)
    yield from _towards_a_decision(finding)
    if finding.verdict != "none-detected" and finding.is_used and "holdout" not in finding.records:
        yield ADD_HOLDOUT
    if finding.verdict == "inconclusive":
        yield "Until it is decided, treat the model as one that may leak."
    yield from _better_models(finding, summary)


def _to_meet(check: Check, finding: Finding, summary: Summary) -> Iterator[str]:
    is_memorisation = check.limit == "max_memorisation"
    if check.outcome == "breached" and is_memorisation:
        yield from _against_memorisation(check, finding, summary)
    elif check.outcome == "breached":
        yield from _against_exposure(check, finding, summary)
    elif any(feed.doubts for feed in summary.feeds if feed.model == finding.model):
        yield FEED_RIGHTLY
    elif settings := list(_towards_a_decision(finding)):
        yield from settings
    elif is_memorisation and finding.is_used and (finding.holdout_doubts or not finding.memorisation):
        yield (
            ADD_HOLDOUT
            if "holdout" not in finding.records
            else "Hold out a random part of the people, and retrain."
        )
    elif check.reason == NO_SUBGROUPS:
        yield "List the columns to break the results down by under `subgroups`."
    else:
        if check.more_records:
            yield more_records(check.more_records)
        if finding.is_used:
            yield _leave_out(finding, summary)
        elif not check.more_records:
            yield "Check whether training let the column into its scores, or restrict who may query it."
        if is_memorisation and check.measured and check.measured.low > 0 and _can_be_shown(check, finding):
            yield f"To keep the column, retrain it {_regularisation_advice(finding, summary)}"


def _against_memorisation(check: Check, finding: Finding, summary: Summary) -> Iterator[str]:
    checks, stricter = checks_of(finding, summary), _regularisation_advice(finding, summary)
    if any(one.outcome == "breached" and one is not check for one in checks):
        yield f"To keep the column, also retrain it {stricter}"
    elif _can_be_shown(check, finding):
        yield f"Retrain it {stricter}"
        yield f"If that is not enough, {uncapitalised(_leave_out(finding, summary))}"
    else:
        yield _leave_out(finding, summary)
        yield f"To keep the column, retrain it {stricter} The limit will also take more records."


def _can_be_shown(check: Check, finding: Finding) -> bool:
    """Tell whether there are enough records to show that a model which memorises nothing meets the limit."""
    gap = finding.memorisation
    return gap is None or gap.high - gap.value < _ROOM * check.at_most


def _against_exposure(check: Check, finding: Finding, summary: Summary) -> Iterator[str]:
    scenario = worst_scenario(finding)
    yield (
        _leave_out(finding, summary)
        if finding.is_used
        else "Do not show people's scores, or restrict who sees them."
    )
    if ways := ways_without_a_model(check, finding):
        yield (
            f"With no model, {ways[0]}, above the limit of {check.at_most:g}. "
            "To keep the column, restrict who may query the model, and record that in `policy.accepted`."
        )
    # The what-ifs are of the overall figure under full knowledge, so they promise nothing about another.
    if (
        check.limit == "max_exposure"
        and finding.linked == finding.scenarios[0].linked
        and not scenario.unknown
    ):
        enough = (one for one in finding.what_ifs if one.exposure and one.exposure.abs_bound <= check.at_most)
        if (what_if := next(enough, None)) and what_if.exposure:
            yield f"Or return {what_if.change}: exposure then falls to {what_if.exposure.value:z.2f}."


def ways_without_a_model(check: Check, finding: Finding) -> list[str]:
    """Say in clauses how the data alone passes a limit on exposure."""
    scenario = worst_scenario(finding)
    baselines = {
        "the label alone reveals": scenario.label_rule,
        "the other columns reveal": scenario.imputation,
    }
    return [
        f"{source} it at {figure.value:.2f}"
        for source, figure in baselines.items()
        if check.limit == "max_exposure" and figure and figure.low > check.at_most
    ]


def _leave_out(finding: Finding, summary: Summary) -> str:
    if not (names := columns_to_leave_out(finding, summary)):
        return "Restrict who may see the model's answers."
    rest = "" if finding.blank_of or finding.twins else " No other input reveals it outright."
    return f"Retrain it without {quoted(names)}.{rest}"


def columns_to_leave_out(finding: Finding, summary: Summary) -> list[str]:
    """Name the sensitive column, and the first set of stand-ins, which the search found to be enough."""
    main = _main(finding, summary)
    # A model that lacks the column is not attacked on its blanks, unless an input marks them.
    through = _stand_ins(main) + (() if finding.is_input else _stand_ins(finding))
    return list(dict.fromkeys([*([main.sensitive] if main.is_input else []), *through]))


def _main(finding: Finding, summary: Summary) -> Finding:
    """Find the finding on a column's values, given that one or the one on its blanks."""
    named = (finding.model, finding.blank_of or finding.sensitive)
    return next((one for one in summary.findings if (one.model, one.sensitive) == named), finding)


def _stand_ins(finding: Finding) -> tuple[str, ...]:
    declared = finding.scenarios[0].linked
    return next((one.linked for one in finding.scenarios if one.linked != declared), declared)


def _regularisation_advice(finding: Finding, summary: Summary) -> str:
    return regularisation_advice(finding.model, finding.records["train"] + finding.left_out["train"], summary)


def regularisation_advice(model: str, records: int, summary: Summary) -> str:
    """End a sentence that starts "Retrain it", with settings for this kind of model."""
    kind = summary.provenance.model_types.get(model, "")
    leaf = int(min(max(round(_LEAF_SHARE * records, -1), 30), 300))
    fitting = (how for words, how in _STRICTER_SETTINGS.items() if any(one in kind for one in words.split()))
    return f"to fit less closely: {next(fitting, _ANY_MODEL).format(leaf=leaf, weight=leaf // 4)}."


def renew_by(day: date) -> str:
    return f"Mend it or renew the acceptance by {day}. After that day the audit fails."


def more_records(count: int) -> str:
    return f"Audit with more records: about {count:,} more, and a holdout grown in step, should decide it."


def _towards_a_decision(finding: Finding) -> Iterator[str]:
    """Name the changes to the spec without which no number of records would decide."""
    if any(one.attacks_left_out for one in finding.scenarios) or not any(
        result.attack == WITH_MODEL for result in finding.scenarios[0].attacks
    ):
        yield "Remove `attacks` from the spec and run again: the logged queries are reused."
    elif finding.verdict == "not-assessed":  # the first release's verdict on a model that lacks the column
        yield "Run the audit again: a model that does not take the column can now be assessed."
    if finding.twins:
        yield f"List the inputs that follow from it, such as {quoted(finding.twins)}, under its `linked`."
    yield from finding.gaps  # each says what kept an attack from running, and how to mend that


def _better_models(finding: Finding, summary: Summary) -> Iterator[str]:
    for standing in summary.comparison:
        if (standing.model, standing.sensitive) == (finding.model, finding.sensitive) and standing.beaten_by:
            yield f"Consider {quoted(standing.beaten_by[:1])} instead: as accurate or more, and less exposed."
