"""Gather a run's findings into its summary, and hold them against the policy."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from attrisk.analyses.attribute.attacks import ATTACKS
from attrisk.analyses.attribute.evidence import own_answer_leak
from attrisk.analyses.intervals import share
from attrisk.core.errors import listing
from attrisk.formats.summary import (
    METHOD,
    AllRight,
    Attacker,
    Estimate,
    Feed,
    Finding,
    Membership,
    Provenance,
    Querying,
    Standing,
    StoredInModel,
    Summary,
)
from attrisk.policy.gate import judge
from attrisk.spec.policy import Limits, PolicySpec

_FEWEST_ERRORS = 50


def summarise(
    name: str,
    findings: Sequence[Finding],
    policy: PolicySpec,
    provenance: Provenance,
    *,
    own_limits: Mapping[str, Limits | None] | None = None,
    all_right: Iterable[AllRight] = (),
    warnings: Iterable[str] = (),
    other_queries: Iterable[Querying] = (),
    feeds: Sequence[Feed] = (),
    membership: Sequence[Membership] = (),
    stored: Iterable[StoredInModel] = (),
) -> Summary:
    """Build the summary: the findings, and the policy's result.

    Args:
        name: The audit's name.
        findings: One for each model and sensitive column.
        policy: The limits and the margin.
        provenance: What was audited, and with what.
        own_limits: Each sensitive column's own limits.
        all_right: The joint accuracy of each model and attack.
        warnings: What the earlier stages warned of.
        other_queries: The queries that belong to no scenario of the findings.
        feeds: How each model's feed was verified.
        membership: One for each model, if the spec asks for it.
        stored: The training records that lie in the models themselves.
    """
    scenarios = [scenario for finding in findings for scenario in finding.scenarios]
    ran = {result.attack for one in scenarios for result in one.attacks}
    asked = [one.querying for one in scenarios if one.querying is not None] + list(other_queries)
    judged = judge(findings, policy, feeds, own_limits, provenance.date, membership)
    return Summary(
        name=name,
        findings=tuple(findings),
        policy=judged,
        warnings=tuple(
            dict.fromkeys([*warnings, *(text for one in findings for text in _warnings(one, policy.margin))])
        ),
        margin=policy.margin,
        comparison=compare_models(findings),
        all_right=tuple(all_right),
        attackers=tuple(
            Attacker(
                attack=one.name,
                description=one.description,
                grants=tuple(capability.value for capability in one.capabilities),
            )
            for one in ATTACKS.values()
            if one.name in ran
        ),
        logical_queries=sum(one.logical for one in asked),
        physical_queries=sum(one.physical for one in asked),
        provenance=provenance,
        feeds=tuple(feeds),
        method=METHOD,
        membership=tuple(membership),
        stored_in_models=tuple(stored),
    )


def _warnings(finding: Finding, margin: float) -> Iterator[str]:
    subject = f"{finding.model}, {finding.sensitive}"
    yield from finding.holdout_doubts
    if _prefers_the_holdout(finding):
        yield (
            f"Model {finding.model!r} predicts the holdout far better than its training records. Are the two "
            "tables swapped?"
        )
    for scenario in finding.scenarios:
        if not scenario.exact:
            grid = f"with {listing(scenario.unknown)} unknown, " if scenario.unknown else ""
            yield f"{subject}: {grid}the grid was sampled. `queries.budget` sets the sample's size."
    if (
        finding.scenarios[0].is_used
        and (attack_set := finding.scenarios[0].attack_set)
        and attack_set.degenerate
    ):
        builder = next(name for name, attack in ATTACKS.items() if attack.builds_attack_set)
        yield f"{subject}, {builder.upper()}: {attack_set.degenerate}"
    if finding.verdict not in ("memorised", "inferable") and (
        leak := own_answer_leak(finding.scenarios[0], margin)
    ):
        yield (
            f"{subject}: whoever sees the model's answer on a person's own record infers the column with an "
            f"MCC of {leak}. If your product shows those answers, set `policy.count_observed`."
        )


def _prefers_the_holdout(finding: Finding) -> bool:
    """Tell whether a model errs less than half as much on the holdout, which is large enough to show that."""
    errors = finding.target_error or {split: 1 - right for split, right in finding.target_accuracy.items()}
    train, holdout = errors.get("train"), errors.get("holdout")
    if not train or holdout is None or finding.reweighted:
        return False
    expected = finding.records["holdout"] * (1 if finding.target_error else train)
    return holdout < train / 2 and expected >= _FEWEST_ERRORS


def compare_models(findings: Sequence[Finding]) -> tuple[Standing, ...]:
    """Set each model's accuracy against its leakage; nothing if there is only one model."""
    if len({finding.model for finding in findings}) < 2:
        return ()
    return tuple(
        Standing(
            model=finding.model,
            sensitive=finding.sensitive,
            verdict=finding.verdict,
            accuracy=_accuracy(finding),
            accuracy_on="holdout"
            if "holdout" in (finding.target_accuracy or finding.target_error)
            else "train",
            error=finding.target_error.get("holdout", finding.target_error.get("train")),
            exposure=finding.exposure,
            memorisation=finding.memorisation,
            beaten_by=tuple(other.model for other in findings if _beats(other, finding)),
        )
        for finding in findings
    )


def _accuracy(finding: Finding) -> Estimate | None:
    for split in ("holdout", "train"):
        if split in finding.target_accuracy:
            people = (finding.people or finding.records)[split]
            return share(round(finding.target_accuracy[split] * people), people)
    return None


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
