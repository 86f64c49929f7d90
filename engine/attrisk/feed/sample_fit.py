"""Judge whether a model's answers on its training records look like those of a rightly fed one.

Low accuracy alone proves nothing: a weak model knows that it is weak. A misfed one is sure and wrong.

A large error alone proves nothing. A model for a quantile lies off to one side, and on a skewed label many
good models lose to the mean. A misfed one answers outside the labels' range, or varies in ways that the
labels do not follow.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from attrisk.core.arrays import Floats, Ints
from attrisk.core.errors import listing
from attrisk.data.records import Records
from attrisk.feed.rivals import Comparison, Probe, Rival, ranks
from attrisk.feed.target import Target
from attrisk.models.answers import Answers, ClassAnswers, NumericAnswers
from attrisk.models.classes import Classes
from attrisk.models.diagnostics import Diagnostics
from attrisk.models.regression import Regression
from attrisk.models.task import Task

FEED_ADVICE = (
    "Give the columns in the order and form of training, or a Pipeline or `preprocess` that scales and "
    "encodes."
)
_UNITS_ADVICE = (
    "If it was trained on a transformed label, such as the logarithm, name a column in those units as "
    "data.label, or wrap it in a TransformedTargetRegressor."
)
_MARGINS_ADVICE = (
    "A booster that was trained with a custom objective answers with margins, such as logits: give it as a "
    "function that turns those into probabilities or the label's units."
)


@dataclass(frozen=True)
class SampleFit(ABC):
    """A model's answers about a sample of its training split, with what the checks ask of either task."""

    target: Target
    sample: Records
    task: Task
    answers: Answers

    @property
    def probe(self) -> Probe:
        return Probe(self.target, self.sample)

    @cached_property
    def scores(self) -> Floats:
        return self.task.scores(self.answers)

    @cached_property
    def true_scores(self) -> Floats:
        return self.task.true_scores(self.sample[self.target.label])

    def compare(self, rivals: Sequence[Rival], most: int | None = None, *, retries: bool) -> list[Comparison]:
        """Set rivals against these answers, or against the first so many."""
        some = np.arange(len(self.sample))[:most]
        return self.probe.compare(
            rivals, self.sample.take(some), ours=self.answers.take(some), retries=retries
        )

    @property
    def margin(self) -> float:
        """Three standard errors of a share, at their widest."""
        return 1.5 / math.sqrt(len(self.scores))

    @property
    @abstractmethod
    def is_skilled(self) -> bool:
        """It avoids a quarter or more of the mistakes of a model that gives everybody one answer."""

    @property
    @abstractmethod
    def is_guessing(self) -> bool:
        """Its answers vary, and agree with the labels no more than by chance."""

    @property
    @abstractmethod
    def agreement(self) -> float:
        """How much better its answers fit the labels than by chance, from about 0 up to 1."""

    @abstractmethod
    def check(self, diagnostics: Diagnostics) -> None:
        """Refuse answers that no rightly fed model gives, and doubt or warn of odd ones."""

    @abstractmethod
    def describe_noise(self, again: Floats) -> str:
        """Say how far other scores for the same records lie from these."""

    def correlation(self, scores: Floats) -> float:
        """Correlate some scores for these records with their true labels."""
        spread, truth = (table - table.mean(axis=0) for table in (scores, self.true_scores))
        scale = np.linalg.norm(spread) * np.linalg.norm(truth)
        return float((spread * truth).sum() / scale) if scale > 1e-9 else 0.0


@dataclass(frozen=True)
class SampleAccuracy(SampleFit):
    """A classifier's answers on a sample of its training split, set against the true labels."""

    task: Classes
    answers: ClassAnswers

    @cached_property
    def truth(self) -> Ints:
        return self.task.of_labels(self.sample[self.target.label])

    def check(self, diagnostics: Diagnostics) -> None:
        accuracy = f"Its accuracy on the training records is {self.accuracy:.0%}"
        baseline = f"always saying the commonest label gives {self.baseline:.0%}"
        is_calibrated = not self.target.model.adapter.is_uncalibrated
        is_too_sure = is_calibrated and self.is_overconfident
        if (order := self.better_order()) is not None:
            names = listing([self.task.names[place] for place in order], 12)
            fix = f"Its classes seem to stand for [{names}]: list them under `classes`, and check `inputs`."
            diagnostics.refuse(
                "accuracy", f"{accuracy}, worse than chance or than with its classes reordered.", fix
            )
        elif self.is_stuck:
            diagnostics.refuse(
                "accuracy", f"{accuracy}, and it gives every record the same answer.", FEED_ADVICE
            )
        elif is_too_sure and not self.is_skilled:
            problem = f"{accuracy}, near chance ({baseline}), although it is {self.confidence:.0%} sure."
            diagnostics.refuse("accuracy", problem, f"Name any sample weights as `weight`. {FEED_ADVICE}")
        elif is_calibrated and not self.is_skilled and self.is_unfounded:
            problem = f"{accuracy}, near chance ({baseline}), and its scores bear no relation to the labels."
            diagnostics.refuse("accuracy", problem, FEED_ADVICE)
        elif is_too_sure:
            diagnostics.doubt("overconfident", accuracy=self.accuracy, confidence=self.confidence)
        elif self.accuracy <= self.baseline + self.margin / 3:
            diagnostics.warn(
                f"{accuracy}, and {baseline}. That is usual for a cautious model of a rare label. "
                "If it should do better, it is not fed as it was trained."
            )

    def describe_noise(self, again: Floats) -> str:
        flipped = f"{np.mean(self.scores.argmax(axis=1) != again.argmax(axis=1)):.1%} of its labels change"
        if self.answers.probabilities is None:
            return flipped
        return f"its scores move by {np.abs(self.scores - again).mean():.2g} on average, and {flipped}"

    @property
    def agreement(self) -> float:
        return float(np.trace(agreement(self.answers.labels, self.truth, self.task.width)))

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.answers.labels == self.truth))

    @property
    def shares(self) -> Floats:
        return np.bincount(self.truth, minlength=self.task.width) / len(self.truth)

    @property
    def baseline(self) -> float:
        """The accuracy of always saying the commonest label."""
        return float(self.shares.max())

    @property
    def confidence(self) -> float | None:
        scores = self.answers.probabilities
        return None if scores is None else float(scores.max(axis=1).mean())

    @property
    def is_skilled(self) -> bool:
        return self.accuracy - self.baseline >= 0.25 * (1 - self.baseline)

    @property
    def is_overconfident(self) -> bool:
        scores = self.answers.probabilities
        if scores is None:
            return False
        excess = scores.max(axis=1) - (scores.argmax(axis=1) == self.truth)
        return all(weights @ excess > 0.1 + 1.5 * np.linalg.norm(weights) for weights in self._weightings())

    @property
    def is_unfounded(self) -> bool:
        """Its scores vary widely, and the labels do not follow them. In training they follow one for one."""
        scores = self.answers.probabilities
        if scores is None:
            return False
        truth = self.true_scores
        for weights in self._weightings():
            spread = scores - weights @ scores
            claimed = weights @ np.square(spread).sum(axis=1)
            borne_out = (spread * (truth - weights @ truth)).sum(axis=1)
            found, error = weights @ borne_out, np.linalg.norm(weights * borne_out)
            if claimed < 0.03 or found > 0.25 * claimed or found + 3 * error > 0.6 * claimed:
                return False
        return True

    @property
    def is_guessing(self) -> bool:
        said = self.answers.labels
        is_varied = np.bincount(said).max() < 0.8 * len(said)
        return bool(is_varied and self.agreement < self.margin * 2 / 3)

    @property
    def is_constant(self) -> bool:
        scores = self.answers.probabilities
        return bool(np.ptp(self.answers.labels if scores is None else scores, axis=0).max() < 1e-9)

    @property
    def is_stuck(self) -> bool:
        """It gives every record one answer, and not the answer that a model which learnt nothing would."""
        scores = self.answers.probabilities
        if not self.is_constant:
            return False
        if scores is None or scores.max() == 1 or self.target.model.adapter.is_uncalibrated:
            return self.accuracy < self.baseline - self.margin
        priors = (self.shares, np.full(self.task.width, 1 / self.task.width))
        return all(np.abs(scores[0] - prior).max() > self.margin for prior in priors)

    def better_order(self) -> Ints | None:
        """Find the label that each class seems to stand for, if that is clearly not the one assumed."""
        scores = self.answers.probabilities
        for said in [self.answers.labels, *([] if scores is None else [scores.argmax(axis=1)])]:
            excess = agreement(said, self.truth, self.task.width)
            if np.trace(excess) < excess.max(axis=1).sum() / 2:
                order = best_order(excess)
                best = excess[np.arange(self.task.width), order].sum()
                if np.trace(excess) < best / 2 and best - np.trace(excess) > self._chance_gain():
                    return order
        return None

    def _weightings(self) -> list[Floats]:
        """Weigh records alike, classes alike, and by any `weight`, as a model may have been trained."""
        ways = [np.ones(len(self.truth)), 1 / self.shares[self.truth]]
        if (name := self.target.weight) and name in self.sample.columns and self.sample[name].any():
            ways.append(self.sample[name])
        return [one / one.sum() for one in ways]

    def _chance_gain(self) -> float:
        """Bound what the best of all class orders gains by chance, which grows with the number of classes."""
        return self.margin * math.sqrt(max(2, math.log2(self.task.width) * 2))


def agreement(said: Ints, truth: Ints, classes: int) -> Floats:
    """Measure how much more often each (answer, label) pair occurs than if the two were unrelated."""
    joint = np.bincount(said * classes + truth, minlength=classes**2).reshape(classes, classes) / len(truth)
    return np.asarray(joint - np.outer(joint.sum(axis=1), joint.sum(axis=0)))


def best_order(excess: Floats) -> Ints:
    """Assign a label to each class so that they agree most."""
    from scipy.optimize import linear_sum_assignment

    return np.asarray(linear_sum_assignment(excess, maximize=True)[1])


@dataclass(frozen=True)
class SampleResiduals(SampleFit):
    """A regressor's answers on a sample of its training split, set against the true labels."""

    task: Regression
    answers: NumericAnswers

    @property
    def labels(self) -> Floats:
        return self.task.numbers(self.sample[self.target.label])

    def check(self, diagnostics: Diagnostics) -> None:
        if self._is_out_of_range:
            problem = "Its answers lie outside the range of the training records' labels."
            causes = [_UNITS_ADVICE] * (len(np.unique(self.labels)) > 2) + [_MARGINS_ADVICE, FEED_ADVICE]
            diagnostics.refuse("accuracy", problem, " ".join(causes))
        elif self._is_stuck:
            diagnostics.refuse("accuracy", "It gives every record the same unusual answer.", FEED_ADVICE)
        elif self.is_guessing:
            problem = "Its answers vary widely, and bear no relation to the labels."
            diagnostics.refuse(
                "accuracy", problem, f"Is data.label the column that it predicts? {FEED_ADVICE}"
            )
        elif self._relation < self.margin:
            diagnostics.warn(
                "Its answers hardly follow the labels. If they should, it is not fed as it was trained."
            )
        elif self._lies_to_one_side:
            diagnostics.warn(
                "Its answers follow the labels but lie to one side of them, as those for a quantile do. The "
                f"stronger attacks allow for that. {_UNITS_ADVICE}"
            )

    def correlation(self, scores: Floats) -> float:
        """Correlate by value or by order, whichever gives more. One outlier can spoil the first."""
        if not (np.ptp(scores) and np.ptp(self.labels)):
            return 0.0
        return max(
            super().correlation(scores), float(np.corrcoef(ranks(scores[:, 0]), ranks(self.labels))[0, 1])
        )

    def describe_noise(self, again: Floats) -> str:
        return f"its answers move by {np.abs(self.scores - again).mean() * self.task.scale:.2g} on average"

    @property
    def is_skilled(self) -> bool:
        return self._explained >= 0.25

    @property
    def is_guessing(self) -> bool:
        is_varied = self.answers.values.var() > (0.1 + self.margin) * max(
            self.task.scale**2, self.labels.var()
        )
        return bool(is_varied and np.ptp(self.labels) and self._relation < self.margin < 0.1)

    @property
    def agreement(self) -> float:
        """The variance that it explains. If it predicts in other units, the order still counts a little."""
        return max(self._explained, max(self._relation, 0) ** 2 / 4)

    @property
    def _explained(self) -> float:
        """R², the share of the labels' variance that the answers explain."""
        variance = self.labels.var()
        return float(1 - np.mean((self.answers.values - self.labels) ** 2) / variance) if variance else 0.0

    @property
    def _lies_to_one_side(self) -> bool:
        """It explains far less than its correlation allows, and not because of a few extreme labels."""
        above = np.mean(self.answers.values > self.labels)
        return bool(self._explained < super().correlation(self.scores) ** 2 - 0.5 and abs(above - 0.5) > 0.15)

    @property
    def _relation(self) -> float:
        return self.correlation(self.scores)

    @property
    def _is_out_of_range(self) -> bool:
        """Nearly all its answers lie outside the labels' range, or many lie far outside."""
        low, high = self.task.ends
        beyond = np.maximum(low - self.answers.values, self.answers.values - high)
        return bool(np.mean(beyond > self.task.scale / 10) > 0.9 or np.mean(beyond > high - low) > 0.2)

    @property
    def _is_stuck(self) -> bool:
        """It gives every record one answer, and not one that a model which learnt nothing would."""
        usual = [*np.quantile(self.labels, (0.005, 0.995)), self.task.mean]
        slack = self.task.scale / 4
        return bool(
            np.ptp(self.scores) < 1e-9
            and not min(usual) - slack <= self.answers.values[0] <= max(usual) + slack
        )


def measure_fit(target: Target, sample: Records) -> SampleFit:
    """Query a model about some labelled records, and set its answers against their labels."""
    kind: type[SampleFit] = SampleResiduals if target.task.is_regressor else SampleAccuracy
    return kind(target, sample, target.task, target.query(sample))
