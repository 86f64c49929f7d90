"""The attacks that set an answer against the references' answers about the same person.

RMIA (Zarifzadeh et al., 2024) is in its online form. The paper goes on to compare each record's ratio with
those of a population sample. That only coarsens the ranking, so it is left out.

LiRA (Carlini et al., 2022) fits a normal density to each person's answers as a member, and another to those
as a stranger. `second-query` adds up such ratios for the answer and for each second query's move.
"""

import numpy as np

from attrisk.analyses.membership.attacks.knowledge import FLOOR, MembershipAttack, Turn
from attrisk.core.arrays import Floats

_TOWARDS_COMMON = 24  # a side's own variance counts as much as that of both sides with so many references
_FREEDOM = 10  # of Student's t. A few references must not make an odd answer look impossible.


def rmia(turn: Turn) -> Floats:
    """Compare the confidence in each record with the references' mean, as a member and as a stranger."""
    return np.asarray(np.log((turn.confidence + FLOOR) / (turn.usual_confidence + FLOOR)))


def lira(turn: Turn, signal: int = 0) -> Floats:
    """Compute how much likelier one signal is for a member than for a stranger, as a logarithm."""
    logs = []
    for side in (turn.inside, turn.outside):
        variance = (side.squares[signal] + _TOWARDS_COMMON * turn.variance[signal]) / (
            np.maximum(side.count - 1, 0) + _TOWARDS_COMMON
        )
        squares = np.square(turn.signals[signal] - side.mean[signal]) / (variance * _FREEDOM)
        logs.append(-(_FREEDOM + 1) / 2 * np.log1p(squares) - np.log(variance) / 2)
    return np.asarray(logs[0] - logs[1])


def with_second_queries(turn: Turn) -> Floats:
    return np.asarray(sum(lira(turn, signal) for signal in range(len(turn.signals))))


RMIA = MembershipAttack(
    name="rmia",
    description="Picks the people about whom the model is surer than the reference models are.",
    score=lambda known: known.in_turns(rmia),
    needs_references=True,
)
LIRA = MembershipAttack(
    name="lira",
    description="Picks the people whose answer is like that of references that had them, and no other.",
    score=lambda known: known.in_turns(lira),
    needs_references=True,
)
SECOND_QUERY = MembershipAttack(
    name="second-query",
    description="Works as lira does, and also asks again with each rare value replaced.",
    score=lambda known: known.in_turns(with_second_queries),
    needs_references=True,
    asks_again=True,
)
