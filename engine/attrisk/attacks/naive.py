"""naive: the attacker knows how common each value is, and never asks the model."""

import numpy as np

from attrisk.attacks.attack import Attack, Background, Grant, Victims
from attrisk.attacks.constant import Constant


def prepare(victims: Victims, background: Background) -> Constant:
    return Constant(np.bincount(victims.value_of, background.candidate_prior).astype(float))


NAIVE = Attack("naive", "Guesses the commonest value for everybody.", frozenset({Grant.PRIOR}), prepare)
