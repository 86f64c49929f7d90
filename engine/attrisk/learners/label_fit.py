"""The one question that attacks ask of a model: how well does each candidate's answer fit the true label?

`ClassFit` answers it for a classifier, and `NumericFit` for a regressor, with the same methods. Unless a
docstring says otherwise, every array is of (record, candidate).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from attrisk.core.arrays import Bools, Floats, Ints, max_last, mean_last, normalised, sum_last
from attrisk.models.error_model import ErrorModel
from attrisk.queries.tallies import ClassTallies, NumericTallies

FLOOR = 0.005  # added to every probability, so that no single answer is taken as proof


def at_label(by_label: Floats, labels: Ints) -> Floats:
    """Read (record, candidate, label) at each record's true label, giving (record, candidate)."""
    records, candidates, _ = by_label.shape
    firsts = labels.astype(np.intp) * (records * candidates) + np.arange(records)
    places = firsts + records * np.arange(candidates)[:, None]
    return np.asarray(by_label.ravel(order="F").take(places, mode="wrap").T)


@dataclass(frozen=True)
class ClassFit:
    """A classifier's tallies, set against the records' true labels."""

    tallies: ClassTallies
    labels: Ints

    @cached_property
    def right(self) -> Floats:
        """The share of answers that predict the label: that name its class, or lie within sigma of it."""
        return self._at_label(self.tallies.share)

    @property
    def confidence(self) -> Floats:
        """A score that is higher the more surely the answers are right, or the less surely wrong.

        That is the confidence of the right answers; without any, minus that of all answers.
        """
        confidence = self.tallies.confidence
        assert confidence is not None, "the attack was run without the model's scores"
        return np.where(self.right > 0, self._at_label(confidence), -sum_last(confidence))

    @cached_property
    def likelihood(self) -> Floats:
        """How likely the answers make the label, from 0 to 1."""
        return self._at_label(self.tallies.scores)

    @property
    def scores(self) -> Floats:
        """The answers themselves, as (record, candidate, score), on a scale of about 1."""
        return self.tallies.scores

    @property
    def has_scores(self) -> bool:
        """False for a classifier that gives only labels. It has no `confidence` or `probabilities`."""
        return self.tallies.probability is not None

    @property
    def probabilities(self) -> Floats:
        """Of (record, candidate, label group)."""
        assert self.tallies.probability is not None, "the attack was run without the model's scores"
        return self.tallies.probability

    def likelihood_under(self, probabilities: Floats) -> Floats:
        """Give the likelihood, above 0, for an attacker who has corrected the `probabilities` to these."""
        return self._at_label(probabilities)

    def likelihood_by_errors(self, confusion: Floats | None) -> Floats:
        """Give the likelihood by the model's known errors, up to a factor for each record.

        Those are a classifier's confusion matrix, as P(it says y' | y) at [y, y'], or a regressor's sigma.
        """
        assert confusion is not None
        return sum_last(self.tallies.share * confusion.T.take(self.labels, axis=1).T[:, None, :])

    def probabilities_by_errors(self, meaning: Floats | None) -> Floats:
        """Give (record, candidate, label group) by what the model's predictions have turned out to mean.

        For a classifier `meaning` has that, as P(y | it says y') at [y', y].
        """
        from scipy.sparse import csr_array

        assert meaning is not None
        share = self.tallies.share  # a sparse product gives the same bits in any batch
        return np.reshape(csr_array(meaning.T) @ share.T.reshape(len(meaning), -1), share.T.shape).T

    def quality(self) -> tuple[Bools, None]:
        """Judge each record's first answer: whether a class is right, or else a number's squared error."""
        return self.right[:, 0] > 0, None

    def _at_label(self, tally: Floats) -> Floats:
        return at_label(tally, self.labels)


@dataclass(frozen=True)
class NumericFit:
    """The same for a regressor."""

    tallies: NumericTallies
    labels: Floats
    errors: ErrorModel
    has_scores: bool = True

    @property
    def right(self) -> Floats:
        near = self.tallies.share_near
        return 1.0 * (self._distance <= self.errors.sigma) if near is None else near

    @property
    def confidence(self) -> Floats:
        """Minus the distance from the label, in sigmas. Over a grid, that ranks by the mean density."""
        return -self._distance / self.errors.sigma

    @cached_property
    def likelihood(self) -> Floats:
        answers, recalibrated = self.tallies.mean, self.errors.recalibration
        distance = np.abs(recalibrated(answers) - self.labels[:, None]) if recalibrated else self._distance
        return self.errors.likelihood(distance, mean_last(answers))

    @property
    def scores(self) -> Floats:
        answers = self.tallies.scores
        middle = np.median(self.errors.knots, keepdims=True)
        recalibrated = self.errors.recalibration
        return (
            recalibrated(answers) - recalibrated(middle) if recalibrated else answers - middle
        ) / self.errors.unit

    @property
    def probabilities(self) -> Floats:
        return self.errors.label_probabilities(self.tallies.mean)

    def likelihood_under(self, probabilities: Floats) -> Floats:
        """Go by the exact label still, which says more than its group does."""
        likelihood = self.likelihood + np.finfo(float).tiny
        return likelihood / max_last(likelihood)[:, None] + FLOOR

    def likelihood_by_errors(self, confusion: Floats | None) -> Floats:
        logs = -np.square(self.confidence) / 2
        return np.exp(logs - max_last(logs)[:, None])

    def probabilities_by_errors(self, meaning: Floats | None) -> Floats:
        return normalised(self.probabilities + FLOOR)

    def quality(self) -> tuple[None, Floats]:
        return None, np.square(self._distance[:, 0])

    @property
    def _distance(self) -> Floats:
        distance = self.tallies.distance
        return np.abs(self.tallies.mean - self.labels[:, None]) if distance is None else distance


LabelFit: TypeAlias = ClassFit | NumericFit
