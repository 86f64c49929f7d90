"""naive: the attacker knows how common each value is, and never asks the model."""

import numpy as np

from attrisk.attacks.shared.interface import Attack, AuxiliaryKnowledge, Capability, Constant, KnownRecords


def fit(records: KnownRecords, auxiliary: AuxiliaryKnowledge) -> Constant:
    return Constant(np.bincount(records.value_of, auxiliary.candidate_prior).astype(float))


NAIVE = Attack("naive", "Guesses the commonest value for everybody.", frozenset({Capability.PRIOR}), fit)
