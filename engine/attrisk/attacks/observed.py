"""observed: informed, for a product that shows each person's own score."""

from dataclasses import replace

import numpy as np

from attrisk.arrays import Floats, max_last, normalised, sum_last
from attrisk.attacks import informed
from attrisk.attacks.shared import Attack, AttackModel, AuxiliaryKnowledge, Capability, KnownRecords, Role
from attrisk.attacks.shared.supervised import AnswerFeatures, fit_supervised, supervised_seconds


def answer_features(records: KnownRecords) -> Floats:
    """Add the real answer, and how near each value's answer lies to it, to the informed attack's features."""
    real, (nearness, is_nearest) = records.real_fit.likelihood, _nearness(records)
    return np.hstack([informed.answer_features(records), real, nearness, normalised(is_nearest)])


def value_features(records: KnownRecords) -> list[Floats]:
    return [*informed.value_features(records), *_nearness(records)]


def _nearness(records: KnownRecords) -> tuple[Floats, Floats]:
    """Measure how near each value's answer lies to the real one, and mark the nearest with 1."""
    nearness = records.by_value(-sum_last(np.abs(records.fit.scores - records.real_fit.scores)))
    return nearness, 1.0 * (nearness >= max_last(nearness)[:, None])


def real_answer(records: KnownRecords) -> Floats:
    """Give the real answer alone, for a model that no candidate moves."""
    return informed.score_features(replace(records, tallies=None))


def fit(records: KnownRecords, auxiliary: AuxiliaryKnowledge) -> AttackModel:
    """Learn the value from all that the informed attack sees, and from the real answer."""
    if informed.tells_nothing(records):
        return fit_supervised(records, auxiliary, AnswerFeatures(real_answer))
    return fit_supervised(records, auxiliary, AnswerFeatures(None, answer_features, value_features))


ATTACK = Attack(
    name="observed",
    description="Learns as informed does, and also sees the model's answer on the person's real record.",
    role=Role.OWN_ANSWER,
    fit=fit,
    needs={Capability.EXAMPLES, Capability.OBSERVED},
    uses={Capability.LABELS, Capability.SCORES},
    learns=True,
    fit_seconds=supervised_seconds,
)
