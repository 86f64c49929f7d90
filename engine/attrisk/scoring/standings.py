"""Several models side by side: accuracy against leakage."""

from collections.abc import Sequence

from attrisk.scoring.findings import Estimate, Finding
from attrisk.scoring.intervals import share
from attrisk.scoring.summary import Standing


def standings(findings: Sequence[Finding]) -> tuple[Standing, ...]:
    if len({finding.model for finding in findings}) < 2:
        return ()
    return tuple(
        Standing(
            model=finding.model,
            sensitive=finding.sensitive,
            verdict=finding.verdict,
            accuracy=_accuracy(finding),
            accuracy_on="holdout" if "holdout" in finding.target_accuracy else "train",
            exposure=finding.exposure,
            memorisation=finding.memorisation,
            beaten_by=tuple(other.model for other in findings if _beats(other, finding)),
        )
        for finding in findings
    )


def _accuracy(finding: Finding) -> Estimate | None:
    for split in ("holdout", "train"):
        if split in finding.target_accuracy:
            records = finding.records[split]
            return share(round(finding.target_accuracy[split] * records), records)
    return None


def _beats(one: Finding, other: Finding) -> bool:
    """Accuracy on the training split would favour the model that memorises, so only the holdout's counts."""
    if one.sensitive != other.sensitive or one.exposure is None or other.exposure is None:
        return False
    if not all("holdout" in finding.target_accuracy for finding in (one, other)):
        return False
    as_accurate = one.target_accuracy["holdout"] >= other.target_accuracy["holdout"]
    return as_accurate and one.exposure.reach < other.exposure.low
