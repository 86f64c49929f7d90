"""The learner that imputation, informed and observed share, so that they differ only in what they see."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Floats
from attrisk.attacks.attack import Background, Guesser, Victims
from attrisk.attacks.boosting import Boosted, boost, rounds_for
from attrisk.attacks.constant import Constant
from attrisk.attacks.crossing import Crossing, crossings
from attrisk.attacks.guesses import above_usual
from attrisk.attacks.ordering import Ordering, order_by
from attrisk.attacks.thinning import thin

MOST_WORK = 2_000_000_000  # records times features times trees

Evidence = Callable[[Victims], Floats]
"""Features beyond the known attributes and the label, as (record, feature)."""


@dataclass(frozen=True)
class Features:
    ordering: Ordering
    crossings: tuple[Crossing, ...]
    evidence: Evidence | None

    def matrix(self, victims: Victims) -> Floats:
        crossed = [crossing.feature(victims) for crossing in self.crossings]
        return self.ordering.matrix(victims, [*crossed, *(self.evidence(victims).T if self.evidence else ())])


@dataclass(frozen=True)
class Supervised:
    features: Features
    boosted: Boosted
    shares: Floats

    def strengths(self, victims: Victims) -> Floats:
        return above_usual(self.boosted.probabilities(self.features.matrix(victims)), self.shares)


def learn(victims: Victims, background: Background, evidence: Evidence | None) -> Guesser:
    assert background.examples is not None
    # The work is reckoned without looking at the evidence, so that all three attacks keep the same records.
    work = (len(victims.attributes) + 3 * victims.values) * victims.values * rounds_for(victims.values)
    kept = thin(np.arange(len(victims)), max(MOST_WORK // work, 10_000), background.seed)
    victims, examples = victims.take(kept), background.examples[kept].astype(int)

    counts = np.bincount(examples, minlength=victims.values)
    if np.count_nonzero(counts) < 2:
        return Constant(1.0 * (counts > 0))
    features = Features(order_by(victims, examples), crossings(victims, examples), evidence)
    boosted = boost(features.matrix(victims), examples, victims.values, noisy=True)
    return Supervised(features, boosted, counts / len(examples))
