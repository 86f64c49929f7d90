"""What attackers would have if the model said less, worked out from the logged answers."""

from dataclasses import replace

from attrisk.attacks.attack import Grant, Victims
from attrisk.attacks.table import ATTACKS, EXPOSURE
from attrisk.queries.tallies import Tallies

SCORE_ATTACKS = tuple(name for name in EXPOSURE if Grant.SCORES in ATTACKS[name].needs)
"""The exposure attacks that rounding can change. The others are the exposure of a label-only model."""


def rounded(victims: Victims, decimals: int) -> Victims:
    """The same labels with rounded scores. Full knowledge only: sums over a grid cannot be redone."""
    tallies = victims.answers
    assert tallies.confidence is not None
    assert tallies.probability is not None
    coarse = Tallies(tallies.share, tallies.confidence.round(decimals), tallies.probability.round(decimals))
    observed = None if victims.observed is None else victims.observed.round(decimals)
    return replace(victims, tallies=coarse, observed=observed)
