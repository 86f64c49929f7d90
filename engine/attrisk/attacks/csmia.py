"""csmia (Mehnaz et al., 2022): the attacker has the model's labels and confidences, and nothing else.

Case 1, one candidate predicts the true label: that one. Case 2, several do: the most confident of those.
Case 3, none does: the least confident. Under partial knowledge, confidences are summed over the grid.
"""

import numpy as np

from attrisk.arrays import Floats, sum_last
from attrisk.attacks.shared import Attack, AuxiliaryKnowledge, Capability, KnownRecords, Role


class Csmia:
    """The attack model. It has nothing to learn."""

    def decision_function(self, records: KnownRecords) -> Floats:
        """Score a candidate above 0 if it predicts the true label, and below 0 if it does not."""
        share, confidence = records.answers.share, records.answers.confidence
        assert confidence is not None
        fits = records.at_label(share) > 0
        return records.by_value(np.where(fits, records.at_label(confidence), -sum_last(confidence)))


def fit(records: KnownRecords, auxiliary: AuxiliaryKnowledge) -> Csmia:
    """Return the attack model, which needs neither records nor auxiliary knowledge."""
    return Csmia()


ATTACK = Attack(
    name="csmia",
    description="Tries each value, and picks the one with which the model is most confidently right, "
    "or least "
    "confidently wrong.",
    role=Role.EXPOSURE,
    fit=fit,
    needs={Capability.LABELS, Capability.SCORES},
    joins_sweep=True,
)
