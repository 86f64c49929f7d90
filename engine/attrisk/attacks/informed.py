"""informed: imputation, with the model's answers for each candidate as further features."""

import numpy as np

from attrisk.arrays import Floats, mean_last, normalised
from attrisk.attacks.shared import Attack, AttackModel, AuxiliaryKnowledge, Capability, KnownRecords, Role
from attrisk.attacks.shared.boosting import fit_supervised

TINY = 1e-9


def answer_features(records: KnownRecords) -> Floats:
    """Measure how well each value fits the true label: by itself, and against the other values."""
    if records.tallies is None:
        assert records.observed is not None
        return np.column_stack([records.observed, records.at_label(records.observed[:, None, :])])
    share, probability = records.tallies.share, records.tallies.probability
    likelihood = records.by_value(records.at_label(share if probability is None else probability))
    features = [likelihood, normalised(likelihood + TINY)]
    if probability is not None:
        right = records.by_value(records.at_label(share))
        features.append(right - mean_last(right)[:, None])
    return np.hstack(features)


def fit(records: KnownRecords, auxiliary: AuxiliaryKnowledge) -> AttackModel:
    """Learn the value from the known attributes, the label and the model's answers."""
    return fit_supervised(records, auxiliary, answer_features)


ATTACK = Attack(
    name="informed",
    description="Learns as imputation does, and also sees the model's answer for each value.",
    role=Role.WITH_MODEL,
    fit=fit,
    needs={Capability.EXAMPLES},
    uses={Capability.LABELS, Capability.SCORES},
    learns=True,
)
