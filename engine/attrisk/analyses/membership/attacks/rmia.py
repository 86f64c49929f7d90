"""RMIA (Zarifzadeh et al., 2024), in its online form.

The paper goes on to compare each record's ratio with those of a population sample. That only coarsens the
ranking, so it is left out.
"""

import numpy as np

from attrisk.analyses.membership.attacks.knowledge import FLOOR, MembershipAttack, MembershipKnowledge
from attrisk.core.arrays import Floats, mean_last


def log_ratio(confidence: Floats, references: Floats) -> Floats:
    """Compare a model's confidence in each record with the mean of the references'."""
    return np.asarray(np.log((confidence + FLOOR) / (mean_last(references) + FLOOR)))


def score(known: MembershipKnowledge) -> Floats:
    known = known.by_sigma or known
    return log_ratio(known.confidence, known.references)


RMIA = MembershipAttack(
    name="rmia",
    description="Picks the people about whom the model is surer than the reference models are.",
    score=score,
    references=2,
)
