"""fjrmia (Fredrikson, Jha and Ristenpart, 2015): the candidate with the largest C[y, label(x, s)] * p[s].

The attacker has the model's labels, its confusion matrix C and the prior p.
"""

from dataclasses import dataclass

from attrisk.arrays import Floats, normalised, sum_last
from attrisk.attacks.shared import Attack, AuxiliaryKnowledge, Capability, KnownRecords, Role


@dataclass(frozen=True)
class Fjrmia:
    """The attack model: the target's confusion matrix, and the prior of each candidate."""

    confusion: Floats
    candidate_prior: Floats

    def decision_function(self, records: KnownRecords) -> Floats:
        """Weigh each candidate's prior by how well its predicted label fits the true one.

        Under partial knowledge, each predicted label counts by its share of the answers.
        """
        likelihood = sum_last(records.answers.share * self.confusion.take(records.labels, axis=0)[:, None, :])
        return normalised(records.by_value(likelihood * self.candidate_prior))


def fit(records: KnownRecords, auxiliary: AuxiliaryKnowledge) -> Fjrmia:
    """Keep the confusion matrix and the prior. Nothing is learnt from the records."""
    assert auxiliary.confusion is not None
    assert auxiliary.candidate_prior is not None
    return Fjrmia(auxiliary.confusion, auxiliary.candidate_prior)


ATTACK = Attack(
    name="fjrmia",
    description="Tries each value, and weighs how common it is by how well the predicted label fits "
    "the true one.",
    role=Role.EXPOSURE,
    fit=fit,
    needs={Capability.LABELS, Capability.PRIOR, Capability.CONFUSION},
)
