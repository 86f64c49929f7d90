"""The learner that imputation, informed and observed share, so that they differ only in what they see."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from attrisk import seeds
from attrisk.arrays import Floats
from attrisk.attacks import across
from attrisk.attacks.attack import Background, Guesser, Victims
from attrisk.attacks.boosting import Boosted, boost
from attrisk.attacks.constant import Constant
from attrisk.attacks.ordering import Ordering, order_by

Evidence = Callable[[Victims], Floats]
"""Features beyond the known attributes and the label, as (record, feature)."""


@dataclass(frozen=True)
class Supervised:
    ordering: Ordering
    evidence: Evidence | None
    boosted: Boosted
    shares: Floats

    def strengths(self, victims: Victims) -> Floats:
        """Each value's probability relative to how common it is, so that rare values are guessed too."""
        matrix = self.ordering.matrix(victims, self.evidence(victims) if self.evidence else None)
        return across.normalised(self.boosted.probabilities(matrix) / self.shares)


def learn(victims: Victims, background: Background, evidence: Evidence | None) -> Guesser:
    examples = background.examples
    assert examples is not None
    counts = np.bincount(examples, minlength=victims.values)
    if np.count_nonzero(counts) < 2:
        return Constant(1.0 * (counts > 0))
    ordering = order_by(victims, examples)
    matrix = ordering.matrix(victims, evidence(victims) if evidence else None)
    boosted = boost(matrix, examples, victims.values, seeds.derive(background.seed, "supervised"))
    return Supervised(ordering, evidence, boosted, np.maximum(counts, 1) / counts.sum())
