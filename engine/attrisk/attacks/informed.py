"""informed: imputation, with the model's answers for each candidate as further features."""

import numpy as np

from attrisk.arrays import Floats, max_last, mean_last, normalised
from attrisk.attacks.shared import Attack, AttackModel, AuxiliaryKnowledge, Capability, KnownRecords, Role
from attrisk.attacks.shared.label_fit import FLOOR
from attrisk.attacks.shared.supervised import AnswerFeatures, fit_supervised, supervised_seconds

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


ATTACK = Attack(
    name="informed",
    description="Learns as imputation does, and also sees the model's answer for each value.",
    role=Role.WITH_MODEL,
    fit=fit,
    needs={Capability.EXAMPLES},
    uses={Capability.LABELS, Capability.SCORES},
    learns=True,
    fit_seconds=supervised_seconds,
)
