"""csmia (Mehnaz et al., 2022): the attacker has the model's labels and confidences, and nothing else.

Case 1, one candidate predicts the true label: that one. Case 2, several do: the most confident of those.
Case 3, none does: the least confident. Under partial knowledge, confidences are summed over the grid.
"""

import numpy as np

from attrisk.arrays import Floats
from attrisk.attacks import across
from attrisk.attacks.attack import Attack, Background, Grant, Victims


class Csmia:
    def strengths(self, victims: Victims) -> Floats:
        """Positive for a candidate that predicts the true label, negative for one that does not."""
        share, confidence = victims.answers.share, victims.answers.confidence
        assert confidence is not None
        fits = victims.at_label(share) > 0
        return victims.by_value(np.where(fits, victims.at_label(confidence), -across.total(confidence)))


def prepare(victims: Victims, background: Background) -> Csmia:
    return Csmia()


CSMIA = Attack(
    "csmia",
    "Tries each value, and picks the one with which the model is most confidently right, or least "
    "confidently wrong.",
    frozenset({Grant.LABELS, Grant.SCORES}),
    prepare,
)
