"""fjrmia (Fredrikson, Jha and Ristenpart, 2015): the candidate with the largest C[y, label(x, s)] * p[s].

The attacker has the model's labels, its confusion matrix C and the prior p. For a regressor, the normal
density of the error takes the place of C (Fredrikson et al., 2014).
"""

from dataclasses import dataclass

from attrisk.analyses.attribute.attacks.declaration import Attack, Capability, Role
from attrisk.core.arrays import Floats, normalised
from attrisk.learners.known import AuxiliaryKnowledge, KnownRecords


@dataclass(frozen=True)
class Fjrmia:
    """The attack model: the target's confusion matrix, and the prior of each candidate."""

    confusion: Floats | None
    candidate_prior: Floats

    def decision_function(self, records: KnownRecords) -> Floats:
        """Weigh each candidate's prior by how well its predicted label fits the true one.

        Under partial knowledge, each predicted label counts by its share of the answers.
        """
        likelihood = records.fit.likelihood_by_errors(self.confusion)
        return normalised(records.by_value(likelihood * self.candidate_prior))


def fit(records: KnownRecords, auxiliary: AuxiliaryKnowledge) -> Fjrmia:
    """Keep the confusion matrix and the prior. Nothing is learnt from the records."""
    assert auxiliary.candidate_prior is not None
    return Fjrmia(auxiliary.confusion, auxiliary.candidate_prior)


FJRMIA = Attack(
    name="fjrmia",
    description="Tries each value, and weighs how common it is by how well the predicted label fits "
    "the true one.",
    role=Role.EXPOSURE,
    fit=fit,
    needs={Capability.LABELS, Capability.PRIOR, Capability.CONFUSION},
)
