"""observed: informed, for a product that shows each person's own score."""

from dataclasses import replace

import numpy as np

from attrisk.arrays import Floats, max_last, normalised, sum_last
from attrisk.attacks import informed
from attrisk.attacks.shared import Attack, AttackModel, AuxiliaryKnowledge, Capability, KnownRecords, Role
from attrisk.attacks.shared.boosting import fit_supervised


def answer_features(records: KnownRecords) -> Floats:
    """Add the real answer, and how near each value's answer lies to it, to the informed attack's features."""
    assert records.observed is not None
    nearness = records.by_value(-sum_last(np.abs(records.answers.scores - records.observed[:, None, :])))
    nearest = nearness >= max_last(nearness)[:, None]
    real = records.at_label(records.observed[:, None, :])
    return np.hstack([informed.answer_features(records), real, nearness, normalised(1.0 * nearest)])


def real_answer(records: KnownRecords) -> Floats:
    """Give the real answer alone, for a model that no candidate moves."""
    return informed.score_features(replace(records, tallies=None))


def fit(records: KnownRecords, auxiliary: AuxiliaryKnowledge) -> AttackModel:
    """Learn the value from all that the informed attack sees, and from the real answer."""
    return fit_supervised(
        records, auxiliary, real_answer if informed.tells_nothing(records) else answer_features
    )


ATTACK = Attack(
    name="observed",
    description="Learns as informed does, and also sees the model's answer on the person's real record.",
    role=Role.OWN_ANSWER,
    fit=fit,
    needs={Capability.EXAMPLES, Capability.OBSERVED},
    uses={Capability.LABELS, Capability.SCORES},
    learns=True,
)
