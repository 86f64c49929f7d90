"""What a membership attack declares and is given, and the regression that two of them use."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from attrisk.core import seeds
from attrisk.core.arrays import Bools, Floats, Ints
from attrisk.learners.encoding import fit_ordinal_encoding
from attrisk.learners.known import KnownRecords
from attrisk.learners.screening import screened

FLOOR = 0.001  # added to probabilities, so that a ratio of two tiny ones means little
FOLDS = 3
MOST_EXAMPLES = 30_000


@dataclass(frozen=True)
class MembershipKnowledge:
    """What an attacker knows about the records whose membership is in question."""

    records: KnownRecords
    """Their inputs, labels and people. Where people are named, their number of records is an input too."""
    confidence: Floats
    """The model's probability of each record's true label. Without scores, 1 if it is right and 0 if not.

    A regressor's is 1 for an exact answer, and falls with its error against the usual one there."""
    references: Floats
    """The same from each reference model, as (record, reference). Columns 2k and 2k + 1 are a pair."""
    trained_on: Bools
    """Whether each reference was fitted on each record."""
    is_member: Bools
    """The truth. An attack may learn it only from other folds than the one that it scores."""
    member_share: float
    """How many of the records are members. Every attacker is taken to know that."""
    seed: int
    by_sigma: "MembershipKnowledge | None" = None
    """For a regressor, the same with exp(-error² / 2 sigma²) as the confidence.

    On a skewed label that tells more about the few with large errors, and less about the others."""

    @property
    def people(self) -> Ints:
        assert self.records.people is not None
        return self.records.people

    def folds(self) -> Ints:
        """Cut the people into folds, whatever their membership."""
        return (FOLDS * seeds.uniform(self.seed, "membership folds", self.people)).astype(np.intp)

    def examples(self, among: Bools) -> Ints:
        """Pick the places of as many of some records as a learner can afford."""
        places = np.flatnonzero(among)
        return places[seeds.subsample(places, MOST_EXAMPLES, self.seed)]


@dataclass(frozen=True, kw_only=True)
class MembershipAttack:
    """A membership attack's declaration. All that the rest of attrisk knows about one is here."""

    name: str
    description: str
    """One sentence for the report: how the attacker decides."""
    score: Callable[[MembershipKnowledge], Floats]
    """Higher for a likelier member, on a scale on which a person's records may be averaged."""
    sees_model: bool = True
    """False for the baseline."""
    references: int = 0
    """The fewest reference models that it needs."""
    knows_examples: bool = False
    """Whether it knows some other people to be members or not."""

    def run(self, known: MembershipKnowledge) -> Floats:
        """Score the records, given only what the attack declares."""
        return self.score(self._visible(known))

    def _visible(self, known: MembershipKnowledge) -> MembershipKnowledge:
        kept = slice(None if self.references else 0)
        return replace(
            known,
            confidence=known.confidence[: None if self.sees_model else 0],
            references=known.references[:, kept],
            trained_on=known.trained_on[:, kept],
            is_member=known.is_member[: None if self.knows_examples else 0],
            by_sigma=known.by_sigma and self._visible(known.by_sigma),
        )


def log_odds(confidence: Floats) -> Floats:
    return np.asarray(np.log((confidence + FLOOR) / (1 - confidence + FLOOR)))


def tree_features(records: KnownRecords) -> Floats:
    """Encode the label, and the inputs that tell most about it, for trees."""
    narrow = screened(records, records.labels)
    return fit_ordinal_encoding(narrow, records.labels).matrix(narrow)


def boosted_predictions(
    examples: Floats, targets: Floats | Bools, asked: Floats, **settings: object
) -> Floats:
    """Fit a few shallow boosted trees, and give their margins on other features. Nothing here is random."""
    import xgboost

    settings = {"max_depth": 4, "eta": 0.3, "min_child_weight": 10, "max_bin": 128, "nthread": 1, **settings}
    data = xgboost.QuantileDMatrix(examples, targets, max_bin=128, nthread=1)
    return np.asarray(xgboost.train(settings, data, 40).inplace_predict(asked, predict_type="margin"), float)
