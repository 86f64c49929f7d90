"""The baseline that sees no model. It finds members only as far as the holdout differs from them."""

import numpy as np

from attrisk.arrays import Floats
from attrisk.attacks.membership.shared import FOLDS, MembershipAttack, MembershipKnowledge
from attrisk.attacks.shared import AuxiliaryKnowledge
from attrisk.attacks.shared.supervised import fit_supervised


def score(known: MembershipKnowledge) -> Floats:
    """Predict the split from all that is known of a record, out of fold."""
    records, folds = known.records, known.folds()
    scores = np.zeros(len(records))
    for fold in range(FOLDS):
        examples, asked = known.examples(folds != fold), np.flatnonzero(folds == fold)
        if len(np.unique(known.is_member[examples])) == 2:
            auxiliary = AuxiliaryKnowledge(known.seed, examples=known.is_member[examples].astype(np.intp))
            fitted = fit_supervised(records.take(examples), auxiliary)
            scores[asked] = fitted.decision_function(records.take(asked))[:, 1] - 1
    return scores


BLIND = MembershipAttack(
    name="blind",
    description="Never asks the model. Learns from other people how the two splits differ.",
    score=score,
    sees_model=False,
    knows_examples=True,
)
