"""informed: imputation, with the model's answers for each candidate as further features."""

import numpy as np

from attrisk.arrays import Floats, max_last, mean_last, normalised
from attrisk.attacks.shared import Attack, AttackModel, AuxiliaryKnowledge, Capability, KnownRecords, Role
from attrisk.attacks.shared.bayes import FLOOR
from attrisk.attacks.shared.supervised import AnswerFeatures, fit_supervised, supervised_seconds

TINY = 1e-9


def tells_nothing(records: KnownRecords) -> bool:
    """Tell whether the candidates change no answer: the model lacks the column, or ignores it."""
    return records.tallies is None or not records.tallies.reacts()


def score_features(records: KnownRecords) -> Floats:
    """Give the model's one answer about each record, for a model that no candidate moves."""
    scores = records.observed if records.tallies is None else records.tallies.scores[:, 0]
    assert scores is not None
    return np.column_stack([scores, records.at_label(scores[:, None, :])])


def answer_features(records: KnownRecords) -> Floats:
    """Measure how well each value fits the true label: by itself, and against the other values."""
    likelihood = records.by_value(records.at_label(records.answers.scores))
    features = [likelihood, normalised(likelihood + TINY)]
    if records.answers.probability is not None:
        right = records.by_value(records.at_label(records.answers.share))
        features.append(right - mean_last(right)[:, None])
    return np.hstack(features)


def value_features(records: KnownRecords) -> list[Floats]:
    """Measure each value alone: its log-likelihood, whether that is the best, and being right."""
    likelihood = records.by_value(records.at_label(records.answers.scores))
    right = records.by_value(records.at_label(records.answers.share))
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
