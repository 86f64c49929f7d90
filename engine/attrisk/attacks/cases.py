"""The paper's three cases: one value, several or none make the model predict the true label."""

import numpy as np

from attrisk.arrays import Ints
from attrisk.attacks.attack import Victims


def cases(victims: Victims) -> tuple[Ints, Ints]:
    """Each record's case (1, 2 or 3), and its one value in Case 1 or else -1.

    Candidates that stand for the same value count once.
    """
    fits = victims.by_value(victims.at_label(victims.answers.share)) > 0
    count = np.zeros(len(victims), np.int16)
    last = np.zeros(len(victims), np.int16)
    for value, fit in enumerate(fits.T):
        count += fit
        np.maximum(last, fit * np.int16(value), out=last)
    case = np.array([3, 1, 2], np.int8).take(count, mode="clip")
    return case, (last + 1) * (count == 1) - 1
