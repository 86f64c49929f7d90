"""observed: informed, for a product that shows each person's own score."""

import numpy as np

from attrisk.arrays import Floats, max_last, normalised, sum_last
from attrisk.attacks import informed
from attrisk.attacks.shared import Attack, AttackModel, AuxiliaryKnowledge, Capability, KnownRecords, Role
from attrisk.attacks.shared.boosting import fit_supervised


def answer_features(records: KnownRecords) -> Floats:
    """Add the real answer, and how near each value's answer lies to it, to the informed attack's features."""
    if records.tallies is None:
        return informed.answer_features(records)
    assert records.observed is not None
    share, probability = records.tallies.share, records.tallies.probability
    asked = share if probability is None else probability
    nearness = records.by_value(-sum_last(np.abs(asked - records.observed[:, None, :])))
    nearest = nearness >= max_last(nearness)[:, None]
    real = records.at_label(records.observed[:, None, :])
    return np.hstack([informed.answer_features(records), real, nearness, normalised(1.0 * nearest)])


def fit(records: KnownRecords, auxiliary: AuxiliaryKnowledge) -> AttackModel:
    """Learn the value from all that the informed attack sees, and from the real answer."""
    return fit_supervised(records, auxiliary, answer_features)


ATTACK = Attack(
    name="observed",
    description="Learns as informed does, and also sees the model's answer on the person's real record.",
    role=Role.OWN_ANSWER,
    fit=fit,
    needs={Capability.EXAMPLES, Capability.OBSERVED},
    uses={Capability.LABELS, Capability.SCORES},
    learns=True,
)
