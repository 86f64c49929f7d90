"""random: the attacker knows nothing. Every value ties, so the seeded hash chooses."""

import numpy as np

from attrisk.attacks.attack import Attack, Background, Victims
from attrisk.attacks.constant import Constant


def prepare(victims: Victims, background: Background) -> Constant:
    return Constant(np.ones(victims.values))


RANDOM = Attack("random", "Guesses each value equally often, at random.", frozenset(), prepare)
