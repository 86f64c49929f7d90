"""random: the attacker knows nothing. Every value ties, so the seeded hash chooses."""

import numpy as np

from attrisk.attacks.shared import Attack, AuxiliaryKnowledge, Constant, KnownRecords, Role


def fit(records: KnownRecords, auxiliary: AuxiliaryKnowledge) -> Constant:
    return Constant(np.ones(records.n_values))


ATTACK = Attack(
    name="random", description="Guesses each value equally often, at random.", role=Role.BASELINE, fit=fit
)
