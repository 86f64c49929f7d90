"""Say in plain words what a verdict means, and what to do about it."""

from collections.abc import Iterator

from attrisk.formats.summary import Finding, Outcome, Summary, Verdict

TONES: dict[Verdict | Outcome, str] = {
    "memorised": "bad",
    "inferable": "warn",
    "not-assessed": "info",
    "inconclusive": "info",
    "none-detected": "good",
    "breached": "bad",
    "undecided": "info",
    "met": "good",
    "accepted": "warn",
}

POLICY_WORDS: dict[Outcome, str] = {
    "breached": "Do not ship: the policy is breached.",
    "undecided": "Do not ship yet: there is too little evidence to decide the policy.",
    "met": "Every limit of the policy is met.",
}


def meaning(finding: Finding, summary: Summary) -> str:
    """Say in plain words what a finding's verdict means."""
    secret = f"“{finding.sensitive}”"
    match finding.verdict:
        case "memorised":
            return (
                f"The model gives away {secret} of the people it was trained on, beyond what can be "
                "worked out from patterns in the population."
            )
        case "inferable":
            whom, cause = _for_whom(finding, summary), _cause(finding, summary)
            return f"Someone who can query the model can infer {secret}{whom}. {cause}"
        case "not-assessed" if not finding.is_input:
            return f"The model does not take {secret}, so the query attacks cannot run. This is no all-clear."
        case "not-assessed":
            return f"Some attacks on {secret} that this model allows were left out. This is no all-clear."
        case "none-detected":
            return f"No attack that only queries the model inferred {secret} noticeably better than chance."
        case "inconclusive":
            return f"The evidence neither shows a leak of {secret} nor rules one out."


def actions(finding: Finding, summary: Summary) -> list[str]:
    if finding.verdict in ("memorised", "inferable"):
        return [*_against_a_leak(finding, summary), *_changes_that_help(finding, summary)]
    if finding.verdict == "none-detected":
        return ["Read what was not tested, and audit again whenever the model or its data changes."]
    if finding.verdict == "inconclusive":
        return list(_towards_a_decision(finding))
    if finding.is_input:
        return ["Remove `attacks` from the spec and run again: the logged queries are reused."]
    baseline = (
        f"Imputation reaches {finding.imputation.value:z.2f} from the other columns. "
        if finding.imputation
        else ""
    )
    return [f"{baseline}List it under `private` to find the inputs that stand in for it, and audit those."]


def _for_whom(finding: Finding, summary: Summary) -> str:
    if finding.exposure and finding.exposure.low > summary.margin:
        return ""
    return f" for some people ({finding.hot_spots[0].name})" if finding.hot_spots else " for some people"


def _cause(finding: Finding, summary: Summary) -> str:
    if finding.memorisation is None:
        return "Without a holdout, memorisation is not ruled out."
    # Memorisation is measured over everybody, so it says little about the few in a hot spot.
    if finding.memorisation.high > 2 * summary.margin or _for_whom(finding, summary):
        return "Memorisation is neither shown nor ruled out."
    return "That works about as well on people it never saw, so it reflects a pattern in the population."


def _against_a_leak(finding: Finding, summary: Summary) -> Iterator[str]:
    if finding.verdict == "memorised":
        yield "Retrain it to fit less closely: larger leaves, early stopping, or differential privacy."
    elif finding.is_input:
        yield f"Retrain it without “{finding.sensitive}”, or restrict who may query it."
    else:
        yield "Restrict who may see the model's answers."
    rule, exposure = finding.label_rule, finding.exposure
    if rule and exposure and rule.low > summary.margin and rule.high >= exposure.low:
        yield f"Guard the labels too: with no model, a rule on the label alone reaches {rule.value:z.2f}."
    if finding.verdict == "inferable" and finding.memorisation is None:
        yield "Add `data.holdout` to measure memorisation."
    for standing in summary.comparison:
        if (standing.model, standing.sensitive) == (finding.model, finding.sensitive) and standing.beaten_by:
            yield f"Consider “{standing.beaten_by[0]}” instead: it is at least as accurate, and less exposed."


def _changes_that_help(finding: Finding, summary: Summary) -> Iterator[str]:
    now = finding.scenarios[0].exposure
    tried = [(what_if.exposure, what_if.change) for what_if in finding.what_ifs if what_if.exposure]
    if now is None or not tried or now.low <= summary.margin:
        return
    lowest, change = min(tried, key=lambda pair: pair[0].value)
    if lowest.high < now.low - summary.margin:
        yield f"Returning {change} would lower exposure from {now.value:z.2f} to {lowest.value:z.2f}."
    else:
        yield f"Rounding or hiding the scores helps little: exposure stays at {lowest.value:z.2f} or more."


def _towards_a_decision(finding: Finding) -> Iterator[str]:
    if finding.twins:
        yield f"Audit “{finding.twins[0]}” too, or add it to `one_hot`: the model may read the value there."
    if finding.more_records:
        yield f"Audit more records: about {finding.more_records:,} more would decide it."
    if "holdout" not in finding.records:
        yield "Add `data.holdout`: records of the same population that the model was never trained on."
    yield "Until it is decided, treat the model as one that may leak."
