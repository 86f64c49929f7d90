"""What a membership attack declares and is given, and the regression that two of them use.

Each reference plays the audited model in turn, and is judged by the other blocks alone: the rest of its own
block lacks exactly the people whom it has, and would give the answer away.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from attrisk.core import seeds
from attrisk.core.arrays import Bools, Floats, Ints
from attrisk.core.threads import one_thread
from attrisk.learners.encoding import fit_ordinal_encoding
from attrisk.learners.known import KnownRecords
from attrisk.learners.screening import screened

FLOOR = 0.001  # added to probabilities, so that a ratio of two tiny ones means little
MOST_EXAMPLES = 30_000
_LEAST_VARIANCE = 1e-11  # single precision's


@dataclass(frozen=True)
class Side:
    """Each record's signals in the references that had it, or in those that did not, as (signal, record)."""

    count: Floats
    mean: Floats
    squares: Floats
    """The summed squares of their distances from the mean."""
    confidence: Floats


@dataclass(frozen=True)
class Turn:
    """Some models that are attacked, with what other references say about each record."""

    models: slice
    confidence: Floats
    signals: Floats
    inside: Side
    outside: Side

    @property
    def usual_confidence(self) -> Floats:
        return (self.inside.confidence + self.outside.confidence) / 2

    @cached_property
    def variance(self) -> Floats:
        """Of (signal, record), about either side's mean."""
        freedom = np.maximum(self.inside.count + self.outside.count - 2, 1)
        return (self.inside.squares + self.outside.squares) / freedom + np.float32(_LEAST_VARIANCE)


@dataclass(frozen=True)
class MembershipKnowledge:
    """What an attacker knows about the records whose membership is in question."""

    records: KnownRecords
    """Their inputs, labels and people. Where people are named, their number of records is an input too."""
    confidence: Floats
    """Of (model, record): the references, block after block, and lastly the audited model.

    It is the probability of the true label. Without scores, 1 if the model is right and 0 if not. A
    regressor's is 1 for an exact answer, and falls with its error against the usual one there."""
    signals: Floats
    """Of (signal, model, record): the answer on a normal scale, and then each second query's move."""
    trained_on: Bools
    """Of (reference, record). An attack may learn a turn's own part of it only from other folds."""
    block: int
    """How many references were dealt together."""
    is_member: Bools
    """The truth. An attack may learn it only from other folds than the one that it scores."""
    seed: int

    def folds(self, count: int) -> Ints:
        """Cut the people into folds, whatever their membership."""
        assert self.records.people is not None
        return (count * seeds.uniform(self.seed, "membership folds", self.records.people)).astype(np.intp)

    def examples(self, among: Bools, most: int = MOST_EXAMPLES) -> Ints:
        """Pick the places of as many of some records as a learner can afford."""
        places = np.flatnonzero(among)
        return places[seeds.subsample(places, most, self.seed)]

    @cached_property
    def turns(self) -> list[Turn]:
        """One for each block, and one for the audited model, which has the first block's judges."""
        count = len(self.trained_on)
        blocks = [slice(at, at + self.block) for at in range(0, count, self.block)]
        # The same for every turn, and the same whoever had a record, so it tells nothing.
        centre = self.signals[:, :count].mean(axis=1)

        def sums(block: slice) -> Floats:
            """Give (side, summed thing, record)."""
            signals, had = self.signals[:, block] - centre[:, None], self.trained_on[block]
            summed = np.concatenate(
                [[np.ones(had.shape, np.float32), self.confidence[block]], signals, signals**2]
            )
            return np.array([np.einsum("smr,mr->sr", summed, own.astype(np.float32)) for own in (had, ~had)])

        def side(summed: Floats) -> Side:
            (total, squares), some = np.split(summed[2:], 2), np.maximum(summed[0], 1)
            squares = np.maximum(squares - total**2 / some, 0)
            return Side(summed[0], centre + total / some, squares, summed[1] / some)

        each = np.array([sums(block) for block in blocks])
        # Taking a block's own sums off the total would leave their rounding in it.
        with one_thread():  # which keeps the rounding the same on every executor
            others = np.tensordot(1 - np.eye(len(blocks), dtype=np.float32), each, 1)
        sides = [tuple(map(side, summed)) for summed in others]
        return [
            Turn(models, self.confidence[models], self.signals[:, models], *own)
            for models, own in zip([*blocks, slice(count, count + 1)], [*sides, sides[0]], strict=True)
        ]

    def in_turns(self, score: Callable[[Turn], Floats]) -> Floats:
        return np.vstack([score(turn) for turn in self.turns])


@dataclass(frozen=True, kw_only=True)
class MembershipAttack:
    """A membership attack's declaration. All that the rest of attrisk knows about one is here."""

    name: str
    description: str
    """One sentence for the report: how the attacker decides."""
    score: Callable[[MembershipKnowledge], Floats]
    """Of (model, record). Higher for a likelier member. A person's records may be averaged."""
    sees_model: bool = True
    """False for the baseline."""
    needs_references: bool = False
    asks_again: bool = False
    """Whether it rests on second queries, which only the references are asked."""
    knows_examples: bool = False
    """Whether it knows some other people to be members or not. It then scores the audited model alone."""

    def run(self, known: MembershipKnowledge) -> Floats:
        """Score the records, given only what the attack declares."""
        if self.needs_references:
            assert not len(known.is_member), "these attacks share their knowledge, and none may see the truth"
            return self.score(known)
        models = slice(-1 if self.knows_examples else 0, None) if self.sees_model else slice(0)
        return self.score(
            replace(
                known,
                confidence=known.confidence[models],
                signals=known.signals[:0],
                trained_on=known.trained_on[:0],
                is_member=known.is_member[: None if self.knows_examples else 0],
            )
        )


def log_odds(confidence: Floats) -> Floats:
    return np.asarray(np.log((confidence + FLOOR) / (1 - confidence + FLOOR)))


def tree_features(records: KnownRecords) -> Floats:
    """Encode the label, and the inputs that tell most about it, for trees."""
    narrow = screened(records, records.labels)
    return fit_ordinal_encoding(narrow, records.labels).matrix(narrow)


def boosted(examples: Floats, targets: Floats | Bools, **settings: Any) -> Callable[[Floats], Floats]:
    """Fit a few shallow boosted trees, which give their margins on other features. Nothing here is random."""
    import xgboost

    settings = {"max_depth": 4, "eta": 0.3, "min_child_weight": 10, "max_bin": 128, "nthread": 1, **settings}
    trees = xgboost.train(settings, xgboost.QuantileDMatrix(examples, targets, max_bin=128, nthread=1), 40)
    return lambda asked: np.asarray(trees.inplace_predict(asked, predict_type="margin"))
