"""informed: imputation, with the model's answers for each candidate as further features.

observed: the same, for a product that shows each person's own score.
"""

from dataclasses import replace

import numpy as np

from attrisk.analyses.attribute.attacks.declaration import Attack, Capability, Role
from attrisk.core.arrays import Floats, max_last, mean_last, normalised, sum_last
from attrisk.learners.known import AttackModel, AuxiliaryKnowledge, KnownRecords
from attrisk.learners.label_fit import FLOOR
from attrisk.learners.supervised import AnswerFeatures, fit_supervised, supervised_seconds

TINY = 1e-9


def tells_nothing(records: KnownRecords) -> bool:
    """Tell whether the candidates change no answer: the model lacks the column, or ignores it."""
    return records.tallies is None or not records.tallies.reacts()


def score_features(records: KnownRecords) -> Floats:
    """Give the model's one answer about each record, for a model that no candidate moves."""
    fit = records.real_fit if records.tallies is None else records.fit
    return np.column_stack([fit.scores[:, 0], fit.likelihood[:, 0]])


def answer_features(records: KnownRecords) -> Floats:
    """Measure how well each value fits the true label: by itself, and against the other values."""
    likelihood = records.by_value(records.fit.likelihood)
    features = [likelihood, normalised(likelihood + TINY)]
    if records.fit.has_scores:
        right = records.by_value(records.fit.right)
        features.append(right - mean_last(right)[:, None])
    return np.hstack(features)


def value_features(records: KnownRecords) -> list[Floats]:
    """Measure each value alone: its log-likelihood, whether that is the best, and being right."""
    likelihood, right = records.by_value(records.fit.likelihood), records.by_value(records.fit.right)
    return [np.log(likelihood + FLOOR), 1.0 * (likelihood >= max_last(likelihood)[:, None]), right]


def fit(records: KnownRecords, auxiliary: AuxiliaryKnowledge) -> AttackModel:
    """Learn the value from the known attributes, the label and the model's answers."""
    if tells_nothing(records):
        return fit_supervised(records, auxiliary, AnswerFeatures(score_features))
    return fit_supervised(records, auxiliary, AnswerFeatures(None, answer_features, value_features))


INFORMED = Attack(
    name="informed",
    description="Learns as imputation does, and also sees the model's answer for each value.",
    role=Role.WITH_MODEL,
    fit=fit,
    needs={Capability.EXAMPLES},
    uses={Capability.LABELS, Capability.SCORES},
    learns=True,
    fit_seconds=supervised_seconds,
)


def nearness_features(records: KnownRecords) -> Floats:
    """Add the real answer, and how near each value's answer lies to it, to the informed attack's features."""
    real, (nearness, is_nearest) = records.real_fit.likelihood, _nearness(records)
    return np.hstack([answer_features(records), real, nearness, normalised(is_nearest)])


def nearness_by_value(records: KnownRecords) -> list[Floats]:
    return [*value_features(records), *_nearness(records)]


def _nearness(records: KnownRecords) -> tuple[Floats, Floats]:
    """Measure how near each value's answer lies to the real one, and mark the nearest with 1."""
    nearness = records.by_value(-sum_last(np.abs(records.fit.scores - records.real_fit.scores)))
    return nearness, 1.0 * (nearness >= max_last(nearness)[:, None])


def real_answer(records: KnownRecords) -> Floats:
    """Give the real answer alone, for a model that no candidate moves."""
    return score_features(replace(records, tallies=None))


def fit_observed(records: KnownRecords, auxiliary: AuxiliaryKnowledge) -> AttackModel:
    """Learn the value from all that the informed attack sees, and from the real answer."""
    if tells_nothing(records):
        return fit_supervised(records, auxiliary, AnswerFeatures(real_answer))
    return fit_supervised(records, auxiliary, AnswerFeatures(None, nearness_features, nearness_by_value))


OBSERVED = Attack(
    name="observed",
    description="Learns as informed does, and also sees the model's answer on the person's real record.",
    role=Role.OWN_ANSWER,
    fit=fit_observed,
    needs={Capability.EXAMPLES, Capability.OBSERVED},
    uses={Capability.LABELS, Capability.SCORES},
    learns=True,
    fit_seconds=supervised_seconds,
)
