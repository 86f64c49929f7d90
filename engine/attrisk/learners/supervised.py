"""Learn the value from other people's true ones. The supervised attacks differ only in what they see."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from attrisk.core.arrays import Floats
from attrisk.core.seeds import subsample
from attrisk.learners.boosting import Boosted, boost, rounds_for
from attrisk.learners.conditional_logit import ConditionalLogit, fit_conditional_logit
from attrisk.learners.encoding import Interaction, OrdinalEncoding, find_interactions, fit_ordinal_encoding
from attrisk.learners.known import (
    AboveUsual,
    AttackModel,
    Attribute,
    AuxiliaryKnowledge,
    Constant,
    KnownRecords,
    Shape,
    above_usual,
)
from attrisk.learners.linear import MOST_LINEAR_CELLS, LinearScores, fit_linear_scores
from attrisk.learners.screening import MOST_COLUMNS, screened, screening_seconds

MOST_BOOSTED_VALUES = 12  # up to here boosting guesses a little better, and beyond it costs far more
MOST_WORK = 2_000_000_000  # records times features times trees
MOST_PAIRS = 2_000_000  # records times values


@dataclass(frozen=True)
class AnswerFeatures:
    """What an attack reads off the model's answers, beyond the known attributes and the label."""

    overall: Callable[[KnownRecords], Floats] | None = None
    """Of (record, feature)."""
    compared: Callable[[KnownRecords], Floats] | None = None
    """How the values compare, as (record, feature), for trees."""
    by_value: Callable[[KnownRecords], list[Floats]] | None = None
    """The same for a conditional logit: each feature as (record, value)."""


@dataclass(frozen=True)
class Features:
    """What either learner is given: the screened attributes, and any sums over all attributes or answers."""

    names: frozenset[str]
    linear: LinearScores | None
    answers: AnswerFeatures

    def records(self, records: KnownRecords, linear_scores: Floats | None = None) -> KnownRecords:
        """Make those the records' attributes. In training, `linear_scores` are the out-of-fold ones."""
        extra = (
            list((self.linear(records) if linear_scores is None else linear_scores).T) if self.linear else []
        )
        extra += list(self.answers.overall(records).T) if self.answers.overall else []
        return replace(
            records,
            attributes=(
                *(one for one in records.attributes if one.name in self.names),
                *(Attribute(f"\0{place}", None, values) for place, values in enumerate(extra)),
            ),
        )


@dataclass(frozen=True)
class BoostedValues:
    """Boosted trees on the attributes, the label, their interactions and how the values compare."""

    encoding: OrdinalEncoding
    interactions: tuple[Interaction, ...]
    boosted: Boosted

    def probabilities(self, records: KnownRecords, answers: AnswerFeatures) -> Floats:
        return self.boosted.probabilities(_matrix(records, self.encoding, self.interactions, answers))


def _matrix(
    records: KnownRecords,
    encoding: OrdinalEncoding,
    interactions: tuple[Interaction, ...],
    answers: AnswerFeatures,
) -> Floats:
    extra = [interaction.feature(records) for interaction in interactions]
    return encoding.matrix(records, [*extra, *(answers.compared(records).T if answers.compared else ())])


@dataclass(frozen=True)
class Supervised(AboveUsual):
    """An attack model that was trained on other people's true values."""

    features: Features
    learnt: BoostedValues | ConditionalLogit
    usual: Floats

    def decision_function(self, records: KnownRecords) -> Floats:
        shown, answers = self.features.records(records), self.features.answers
        if isinstance(self.learnt, BoostedValues):
            return above_usual(self.learnt.probabilities(shown, answers), self.usual)
        return above_usual(self.learnt.probabilities(shown, _by_value(shown, answers)), self.usual)


def fit_supervised(
    records: KnownRecords, auxiliary: AuxiliaryKnowledge, answers: AnswerFeatures | None = None
) -> AttackModel:
    """Train an attack model on the examples' true values, with any features from the model's answers."""
    assert auxiliary.examples is not None
    most = affordable_examples(len(records.attributes), records.n_values)
    kept = subsample(np.arange(len(records)), most, auxiliary.seed)
    records = records.take(kept)
    examples = auxiliary.examples[kept].astype(int)
    answers = answers or AnswerFeatures()

    counts = np.bincount(examples, minlength=records.n_values)
    if np.count_nonzero(counts) < 2:
        return Constant(1.0 * (counts > 0))
    narrow, is_boosted = screened(records, examples), records.n_values <= MOST_BOOSTED_VALUES
    has_sums = is_boosted or narrow is not records  # the logit adds up the attributes that it is given
    linear, linear_scores = (fit_linear_scores(records, examples) if has_sums else None) or (None, None)
    features = Features(frozenset(one.name for one in narrow.attributes), linear, answers)
    shown, shares = features.records(records, linear_scores), counts / len(examples)
    if not is_boosted:
        return Supervised(features, fit_conditional_logit(shown, examples, _by_value(shown, answers)), shares)
    encoding, interactions = fit_ordinal_encoding(shown, examples), find_interactions(narrow, examples)
    boosted = boost(_matrix(shown, encoding, interactions, answers), examples, records.n_values, noisy=True)
    return Supervised(features, BoostedValues(encoding, interactions, boosted), shares)


def affordable_examples(columns: int, values: int) -> int:
    """Count the most examples to learn from. It ignores the answers, so every attack keeps the same."""
    if values > MOST_BOOSTED_VALUES:
        return max(MOST_PAIRS // values, 10_000)
    return max(MOST_WORK // ((min(columns, MOST_COLUMNS) + 3 * values) * values * rounds_for(values)), 10_000)


def supervised_seconds(shape: Shape) -> float:
    """Estimate how long `fit_supervised` takes on one core."""
    records, columns = min(shape.records, affordable_examples(shape.columns, shape.values)), shape.columns
    narrow, values = min(columns, MOST_COLUMNS), shape.values
    wide = screening_seconds(shape) + 6e-8 * min(records * columns, MOST_LINEAR_CELLS)
    if values > MOST_BOOSTED_VALUES:
        return 0.03 + wide + records * (2.5e-7 * values + 1.5e-6 * narrow)
    trees = rounds_for(values) * (values if values > 2 else 1)
    return 0.02 + wide + 7e-9 * trees * records * (narrow + 2 * values + 3)


def _by_value(records: KnownRecords, answers: AnswerFeatures) -> list[Floats]:
    return answers.by_value(records) if answers.by_value else []
