"""imputation (Jayaraman and Evans, 2022): the attacker has other people's true values, and no model."""

from attrisk.attacks.shared import Attack, AttackModel, AuxiliaryKnowledge, Capability, KnownRecords, Role
from attrisk.attacks.shared.supervised import fit_supervised, supervised_seconds


def fit(records: KnownRecords, auxiliary: AuxiliaryKnowledge) -> AttackModel:
    """Learn the value from the known attributes and the label alone."""
    return fit_supervised(records, auxiliary)


ATTACK = Attack(
    name="imputation",
    description="Never asks the model: learns the value from other people's attributes, labels and "
    "true values.",
    role=Role.WITHOUT_MODEL,
    fit=fit,
    needs={Capability.EXAMPLES},
    learns=True,
    fit_seconds=supervised_seconds,
)
