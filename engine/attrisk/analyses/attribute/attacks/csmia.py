"""csmia (Mehnaz et al., 2022): the attacker has the model's labels and confidences, and nothing else.

Case 1, one candidate predicts the true label: that one. Case 2, several do: the most confident of those.
Case 3, none does: the least confident. Under partial knowledge, confidences are summed over the grid.

For a regressor it is the candidate whose answer is nearest, or over a grid, has the largest mean density.
"""

from attrisk.analyses.attribute.attacks.declaration import Attack, Capability, Role
from attrisk.core.arrays import Floats
from attrisk.learners.known import AuxiliaryKnowledge, KnownRecords


class Csmia:
    """The attack model. It has nothing to learn."""

    def decision_function(self, records: KnownRecords) -> Floats:
        """Score each value by its most confidently right candidate, or its least confidently wrong one."""
        return records.by_value(records.fit.confidence)


def fit(records: KnownRecords, auxiliary: AuxiliaryKnowledge) -> Csmia:
    """Return the attack model, which needs neither records nor auxiliary knowledge."""
    return Csmia()


CSMIA = Attack(
    name="csmia",
    description="Tries each value, and picks the one with which the model is most confidently right, or "
    "least wrong.",
    role=Role.EXPOSURE,
    fit=fit,
    needs={Capability.LABELS, Capability.SCORES},
    joins_sweep=True,
)
