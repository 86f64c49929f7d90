"""imputation (Jayaraman and Evans, 2022): the attacker has other people's true values, and no model."""

from attrisk.attacks.shared.boosting import fit_supervised
from attrisk.attacks.shared.interface import Attack, AttackModel, AuxiliaryKnowledge, Capability, KnownRecords


def fit(records: KnownRecords, auxiliary: AuxiliaryKnowledge) -> AttackModel:
    return fit_supervised(records, auxiliary, evidence=None)


IMPUTATION = Attack(
    "imputation",
    "Never asks the model: learns the value from other people's attributes, labels and true values.",
    frozenset({Capability.EXAMPLES}),
    fit,
    learns=True,
)
