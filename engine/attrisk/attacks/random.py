"""random: the attacker knows nothing. Every value ties, so the seeded hash chooses."""

import numpy as np

from attrisk.attacks.shared.interface import Attack, AuxiliaryKnowledge, Constant, KnownRecords


def fit(records: KnownRecords, auxiliary: AuxiliaryKnowledge) -> Constant:
    return Constant(np.ones(records.n_values))


RANDOM = Attack("random", "Guesses each value equally often, at random.", frozenset(), fit)
