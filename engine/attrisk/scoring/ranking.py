"""How well an attacker can rank people, which matters to one who wants only a few sure guesses."""

import numpy as np

from attrisk import limits
from attrisk.arrays import Bools, Floats, Ints
from attrisk.attacks.guesses import Guesses

_TOP = 0.01
_MOST_RANKED = 1_000_000
"""Records times values. Beyond it the AUC comes from evenly spaced records."""


def auc(guesses: Guesses, truth: Ints) -> float | None:
    """The area under the ROC curve; with more than two values, the mean over each against the rest."""
    values = guesses.strengths.shape[1]
    step = 1 + len(truth) * values // _MOST_RANKED
    truth, guess, margin = truth[::step], guesses.values[::step], guesses.score[::step]
    strengths = guesses.strengths[::step]
    sizes = np.bincount(truth, minlength=values)
    shown = np.flatnonzero(np.minimum(sizes, len(truth) - sizes) >= limits.SMALLEST_GROUP)
    best = strengths[np.arange(len(truth)), guess]
    areas = [
        _area(np.where(guess == value, margin, strengths[:, value] - best), truth == value)
        for value in (shown[:1] if values == 2 else shown)
    ]
    return float(np.mean(areas)) if areas else None


def top_precision(guesses: Guesses, truth: Ints, positive: int | None) -> float | None:
    """Of the 1% ranked likeliest to be positive, the share that are. Without a positive value, the share
    rightly guessed of the 1% with the surest guesses. Records tied at the cut share the places left.
    """
    places = int(_TOP * len(truth))
    if places < limits.SMALLEST_GROUP:
        return None
    if positive is None:
        ranks, right = guesses.score, guesses.values == truth
    else:
        ranks, right = guesses.favouring(positive), truth == positive
    cut = np.partition(ranks, -places)[-places]
    above = ranks > cut
    return float((right[above].sum() + (places - above.sum()) * right[ranks == cut].mean()) / places)


def _area(ranks: Floats, wanted: Bools) -> float:
    chosen, others = np.sort(ranks[wanted]), np.sort(ranks[~wanted])
    beaten = others.searchsorted(chosen, "left").sum() + others.searchsorted(chosen, "right").sum()
    return float(beaten / (2 * len(chosen) * len(others)))
