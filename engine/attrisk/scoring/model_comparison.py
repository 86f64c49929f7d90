"""Compare the models of one audit, by accuracy and by leakage."""

from collections.abc import Sequence

from attrisk.formats.summary import (
    Estimate,
    Finding,
    Standing,
)
from attrisk.scoring.intervals import share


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
