"""The quantile attack (Bertran et al., 2023): a threshold for each record, with no reference model."""

import numpy as np

from attrisk.arrays import Floats
from attrisk.attacks.membership.shared import (
    FOLDS,
    MembershipAttack,
    MembershipKnowledge,
    boosted_predictions,
    log_odds,
    tree_features,
)

QUANTILE_LEVEL = 0.9  # a holdout is seldom large enough to learn a higher one


def score(known: MembershipKnowledge) -> Floats:
    """Take off the confidence that few non-members like each record reach. It is learnt from other folds."""
    scores, features, folds = log_odds(known.confidence), tree_features(known.records), known.folds()
    thresholds = np.zeros(len(scores))
    for fold in range(FOLDS):
        examples, asked = known.examples((folds != fold) & ~known.is_member), folds == fold
        if len(examples) and asked.any():
            thresholds[asked] = boosted_predictions(
                features[examples],
                scores[examples],
                features[asked],
                objective="reg:quantileerror",
                quantile_alpha=QUANTILE_LEVEL,
            )
    return scores - thresholds


QUANTILE = MembershipAttack(
    name="quantile",
    description="Picks the people about whom the model is surer than it is about non-members like them.",
    score=score,
    knows_examples=True,
)
