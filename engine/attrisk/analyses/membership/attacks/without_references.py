"""The attacks that need no reference model: loss (Yeom et al., 2018) and quantile (Bertran et al., 2023).

The baseline, `blind`, needs no model at all. It finds members only as far as the holdout differs from them.
"""

import numpy as np

from attrisk.analyses.membership.attacks.knowledge import (
    MembershipAttack,
    MembershipKnowledge,
    boosted,
    log_odds,
    tree_features,
)
from attrisk.core.arrays import Floats
from attrisk.learners.known import AuxiliaryKnowledge
from attrisk.learners.supervised import fit_supervised

FOLDS = 3
_MOST_FOR_BLIND = 12_000  # examples
QUANTILE_LEVEL = 0.9  # a holdout is seldom large enough to learn a higher one


def loss_scores(known: MembershipKnowledge) -> Floats:
    return log_odds(known.confidence)


LOSS = MembershipAttack(
    name="loss", description="Picks the people whose true label the model is surest of.", score=loss_scores
)


def quantile_scores(known: MembershipKnowledge) -> Floats:
    """Take off the confidence that few non-members like each record reach. It is learnt from other folds."""
    scores, features, folds = log_odds(known.confidence[0]), tree_features(known.records), known.folds(FOLDS)
    thresholds = np.zeros(len(scores))
    for fold in range(FOLDS):
        examples, asked = known.examples((folds != fold) & ~known.is_member), folds == fold
        if len(examples) and asked.any():
            settings = {"objective": "reg:quantileerror", "quantile_alpha": QUANTILE_LEVEL}
            thresholds[asked] = boosted(features[examples], scores[examples], **settings)(features[asked])
    return (scores - thresholds)[None]


QUANTILE = MembershipAttack(
    name="quantile",
    description="Picks the people about whom the model is surer than it is about non-members like them.",
    score=quantile_scores,
    knows_examples=True,
)


def blind_scores(known: MembershipKnowledge) -> Floats:
    """Predict the split from all that is known of a record, out of fold."""
    records, folds = known.records, known.folds(FOLDS)
    scores = np.zeros(len(records))
    for fold in range(FOLDS):
        examples, asked = known.examples(folds != fold, _MOST_FOR_BLIND), np.flatnonzero(folds == fold)
        if len(np.unique(known.is_member[examples])) == 2:
            auxiliary = AuxiliaryKnowledge(known.seed, examples=known.is_member[examples].astype(np.intp))
            fitted = fit_supervised(records.take(examples), auxiliary)
            scores[asked] = fitted.decision_function(records.take(asked))[:, 1] - 1
    return scores[None]


BLIND = MembershipAttack(
    name="blind",
    description="Never asks the model. Learns from other people how the two splits differ.",
    score=blind_scores,
    sees_model=False,
    knows_examples=True,
)
