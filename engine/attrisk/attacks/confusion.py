"""How a confusion matrix weighs the labels that the model predicts."""

from attrisk.arrays import Floats
from attrisk.attacks import across
from attrisk.attacks.attack import Victims


def weighed(victims: Victims, weights: Floats) -> Floats:
    """For each (record, candidate), the mean of weights[true label, predicted label] over its answers."""
    return across.total(victims.answers.share * weights.take(victims.labels, axis=0)[:, None, :])
