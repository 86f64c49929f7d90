"""naive: the attacker knows how common each value is, and never asks the model."""

import numpy as np

from attrisk.attacks.shared import Attack, AuxiliaryKnowledge, Capability, Constant, KnownRecords, Role


def fit(records: KnownRecords, auxiliary: AuxiliaryKnowledge) -> Constant:
    return Constant(np.bincount(records.value_of, auxiliary.candidate_prior).astype(float))


ATTACK = Attack(
    name="naive",
    description="Guesses the commonest value for everybody.",
    role=Role.BASELINE,
    fit=fit,
    needs={Capability.PRIOR},
)
