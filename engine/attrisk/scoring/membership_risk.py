"""Rank the training records by how easily their membership is told.

This is about individuals, so it stays out of the summary and the report.
"""

from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Floats, Ints
from attrisk.scoring.risk import MOST_RANKED


@dataclass(frozen=True)
class MembershipRisks:
    """Some training records, the most exposed first."""

    row: Ints
    score: Floats
    false_positive_rate: Floats


def rank_members(rows: Ints, scores: Floats, non_members: Floats) -> MembershipRisks:
    """Keep the records with the highest scores, each with the share of non-members who score as high."""
    top = np.lexsort((rows, -scores))[:MOST_RANKED]
    rates = (len(non_members) - np.searchsorted(np.sort(non_members), scores[top])) / len(non_members)
    return MembershipRisks(rows[top], scores[top], rates)
