"""Imputation's curve: how well it guesses from only a few people's true values."""

from collections.abc import Mapping

import numpy as np

from attrisk.arrays import Ints
from attrisk.attacks.attack import Background, Victims
from attrisk.attacks.guesses import Guesses
from attrisk.attacks.imputation import IMPUTATION
from attrisk.attacks.preparing import fold_of, prepare

SIZES = (100, 500, 5_000)


def imputation_curve(
    sample: Victims, rows: Ints, background: Background, truth: Ints
) -> Mapping[int, Guesses]:
    """Cross-fitted guesses for the sample, for each number of examples that it can supply to every fold."""
    supply = len(rows) - np.bincount(fold_of(background.seed, "train", rows)).max(initial=0)
    return {
        size: prepare(IMPUTATION, sample, rows, background, truth, most=size).guess(sample, rows, "train")
        for size in SIZES
        if size <= supply
    }
