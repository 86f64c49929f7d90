"""The attackers who never ask the model.

`naive` knows how common each value is. `random` knows nothing: every value ties, so the seeded hash chooses.
`imputation` (Jayaraman and Evans, 2022) has other people's true values.
"""

import numpy as np

from attrisk.analyses.attribute.attacks.declaration import Attack, Capability, Role
from attrisk.learners.known import AuxiliaryKnowledge, Constant, KnownRecords
from attrisk.learners.supervised import fit_supervised, supervised_seconds


def fit_naive(records: KnownRecords, auxiliary: AuxiliaryKnowledge) -> Constant:
    return Constant(np.bincount(records.value_of, auxiliary.candidate_prior).astype(float))


NAIVE = Attack(
    name="naive",
    description="Guesses the commonest value for everybody.",
    role=Role.BASELINE,
    fit=fit_naive,
    needs={Capability.PRIOR},
)


def fit_random(records: KnownRecords, auxiliary: AuxiliaryKnowledge) -> Constant:
    return Constant(np.ones(records.n_values))


RANDOM = Attack(
    name="random",
    description="Guesses each value equally often, at random.",
    role=Role.BASELINE,
    fit=fit_random,
)


IMPUTATION = Attack(
    name="imputation",
    description="Never asks the model: learns the value from other people's attributes, labels and "
    "true values.",
    role=Role.WITHOUT_MODEL,
    fit=fit_supervised,
    needs={Capability.EXAMPLES},
    learns=True,
    fit_seconds=supervised_seconds,
)
