"""From all of a run's evidence to its summary."""

from collections.abc import Iterable, Iterator, Sequence

from attrisk.attacks.table import ATTACKS
from attrisk.errors import listing
from attrisk.scoring.assessing import assess
from attrisk.scoring.evidence import Evidence
from attrisk.scoring.findings import Estimate, Finding
from attrisk.scoring.policy import judge
from attrisk.scoring.standings import standings
from attrisk.scoring.summary import Attacker, Provenance, Summary
from attrisk.scoring.together import all_right
from attrisk.spec.policy import PolicySpec


def summarise(
    name: str,
    evidence: Sequence[Evidence],
    policy: PolicySpec,
    provenance: Provenance,
    warnings: Iterable[str] = (),
) -> Summary:
    """One finding for each model and sensitive column, in the order in which `evidence` first has them."""
    findings = tuple(
        assess([one for one in evidence if one.key == key], policy, provenance.seed)
        for key in dict.fromkeys(one.key for one in evidence)
    )
    ran = {attack for one in evidence for attack in one.counts["train"].attacks}
    asked = [one.querying for one in evidence if one.querying is not None]
    return Summary(
        name=name,
        findings=findings,
        policy=judge(findings, policy),
        warnings=tuple(
            dict.fromkeys([*warnings, *(text for one in findings for text in _warnings(one, policy.margin))])
        ),
        margin=policy.margin,
        comparison=standings(findings),
        all_right=tuple(all_right(evidence)),
        attackers=tuple(
            Attacker(
                attack=one.name,
                description=one.description,
                grants=tuple(grant.value for grant in one.grants),
            )
            for one in ATTACKS.values()
            if one.name in ran
        ),
        logical_queries=sum(one.logical for one in asked),
        physical_queries=sum(one.physical for one in asked),
        provenance=provenance,
    )


def _warnings(finding: Finding, margin: float) -> Iterator[str]:
    subject = f"{finding.model}, {finding.sensitive}"
    if finding.shifted:
        yield (
            f"The holdout differs from the training split in {listing(finding.shifted)}, "
            "so memorisation may be overstated or understated. Use a random part of the same population."
        )
    for scenario in finding.scenarios:
        if not scenario.exact:
            grid = f"with {listing(scenario.unknown)} unknown, " if scenario.unknown else ""
            yield f"{subject}: {grid}the grid was sampled. `queries.budget` sets the sample's size."
    if (attack_set := finding.scenarios[0].attack_set) and attack_set.degenerate:
        yield f"{subject}, LOMIA: {attack_set.degenerate}"
    if finding.verdict not in ("memorised", "inferable") and (observed := _observed_leak(finding, margin)):
        yield (
            f"{subject}: whoever sees the model's answer on a person's own record infers the column with an "
            f"MCC of {observed}. If your product shows those answers, set `policy.count_observed`."
        )


def _observed_leak(finding: Finding, margin: float) -> Estimate | None:
    """The `observed` attack's figure, if it is clearly above what needs no model."""
    bar = margin + (finding.imputation.high if finding.imputation else 0)
    figures = [one.train.mcc for one in finding.scenarios[0].attacks if one.role == "observed" and one.train]
    return next((figure for figure in figures if figure and figure.low > bar), None)
