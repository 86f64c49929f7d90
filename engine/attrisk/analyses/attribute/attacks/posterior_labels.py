"""posterior-labels: posterior for an attacker who has the model's labels and its confusion matrix.

The likelihood of a candidate s is P(y, given that the model says label(x, s)). That is calibrated by
construction, so it needs none of posterior's checks. For a regressor, y is the fifth that the label lies in.
"""

from dataclasses import dataclass

import numpy as np

from attrisk.analyses.attribute.attacks import bayes
from attrisk.analyses.attribute.attacks.declaration import Attack, Capability, Role
from attrisk.core.arrays import Floats, normalised
from attrisk.learners.encoding import DesignMatrix, fit_design_matrix
from attrisk.learners.known import AttackModel, AuxiliaryKnowledge, Constant, KnownRecords
from attrisk.learners.label_fit import FLOOR


@dataclass(frozen=True)
class PosteriorLabels:
    """Computes the log of prior times likelihood for each record and candidate."""

    label_given_prediction: Floats | None
    """P(y, given that the model says y'), as [y', y]."""
    design: DesignMatrix
    prior: bayes.Prior
    tilt: bayes.Tilt

    def __call__(self, records: KnownRecords) -> Floats:
        scores = records.fit.probabilities_by_errors(self.label_given_prediction)
        prior = self.prior.logits(self.design.product(records, self.prior.weights)) + self.tilt.logits(scores)
        return prior + np.log(records.at_label(scores))


def fit(records: KnownRecords, auxiliary: AuxiliaryKnowledge) -> AttackModel:
    """Turn each predicted label into the label probabilities that it implies, and fit the prior to those."""
    if not len(records):
        return Constant(np.ones(records.n_values))
    label_given_prediction = None if auxiliary.confusion is None else _meaning(auxiliary.confusion, records)
    records = bayes.affordable(records, auxiliary.seed)
    design, scores = fit_design_matrix(records), records.fit.probabilities_by_errors(label_given_prediction)
    likelihood = records.at_label(scores)
    prior = bayes.fit_prior(design.matrix(records), likelihood, records.value_of)
    return bayes.fit_bayes(
        PosteriorLabels(label_given_prediction, design, prior, bayes.fit_tilt(scores, likelihood)), records
    )


def _meaning(confusion: Floats, records: KnownRecords) -> Floats:
    counts = np.bincount(records.labels, minlength=records.n_classes)
    # The added record makes a label that the model never gave in training mean the overall shares.
    joint = confusion.T * counts + counts / len(records)
    return normalised(normalised(joint) + FLOOR)


POSTERIOR_LABELS = Attack(
    name="posterior-labels",
    description="Works as posterior does, from the predicted labels and how often each is right.",
    role=Role.EXPOSURE,
    fit=fit,
    needs={Capability.LABELS, Capability.CONFUSION},
    learns=True,
    fit_seconds=bayes.fit_seconds,
)
