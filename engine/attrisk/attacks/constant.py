"""The guesser that favours the same values for everybody."""

from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Floats
from attrisk.attacks.attack import Victims


@dataclass(frozen=True)
class Constant:
    by_value: Floats

    def strengths(self, victims: Victims) -> Floats:
        return np.tile(self.by_value, (len(victims), 1))
