"""Judge whether a classifier's answers on its training records look like those of a rightly fed model.

Low accuracy alone proves nothing: a weak model knows that it is weak. A misfed one is sure and wrong.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Floats, Ints
from attrisk.errors import listing
from attrisk.targets.answers import ClassAnswers
from attrisk.targets.diagnostics import Diagnostics
from attrisk.targets.preflight.sample_fit import FEED_ADVICE, SampleFit


@dataclass(frozen=True)
class SampleAccuracy(SampleFit):
    """A classifier's answers on a sample of its training split, set against the true labels."""

    answers: ClassAnswers
    truth: Ints
    names: tuple[str, ...]
    is_calibrated: bool
    """Whether a model of its kind is about as sure as it should be, when it is fed rightly."""

    def check(self, diagnostics: Diagnostics, doubt: Callable[[str], None]) -> None:
        accuracy = f"Its accuracy on the training records is {self.accuracy:.0%}"
        baseline = f"always saying the commonest label gives {self.baseline:.0%}"
        is_too_sure = self.is_calibrated and self.is_overconfident
        if (order := self.better_order()) is not None:
            names = listing([self.names[place] for place in order], 12)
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
            diagnostics.refuse("accuracy", problem, FEED_ADVICE)
        elif self.is_calibrated and not self.is_skilled and self.is_unfounded:
            problem = f"{accuracy}, near chance ({baseline}), and its scores bear no relation to the labels."
            diagnostics.refuse("accuracy", problem, FEED_ADVICE)
        elif is_too_sure:
            doubt(
                f"{accuracy}, although it is {self.confidence:.0%} sure. Are these the records that it was "
                "trained on, in the same form?"
            )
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
    def classes(self) -> int:
        return len(self.names)

    @property
    def agreement(self) -> float:
        return float(np.trace(agreement(self.answers.labels, self.truth, self.classes)))

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.answers.labels == self.truth))

    @property
    def shares(self) -> Floats:
        return np.bincount(self.truth, minlength=self.classes) / len(self.truth)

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
        if scores is None or scores.max() == 1:
            return self.accuracy < self.baseline - self.margin
        priors = (self.shares, np.full(self.classes, 1 / self.classes))
        return all(np.abs(scores[0] - prior).max() > self.margin for prior in priors)

    def better_order(self) -> Ints | None:
        """Find the label that each class seems to stand for, if that is clearly not the one assumed."""
        scores = self.answers.probabilities
        for said in [self.answers.labels, *([] if scores is None else [scores.argmax(axis=1)])]:
            excess = agreement(said, self.truth, self.classes)
            if np.trace(excess) < excess.max(axis=1).sum() / 2:
                order = best_order(excess)
                best = excess[np.arange(self.classes), order].sum()
                if np.trace(excess) < best / 2 and best - np.trace(excess) > self._chance_gain():
                    return order
        return None

    def _weightings(self) -> tuple[Floats, Floats]:
        """Weigh records alike, and classes alike, since a model may be trained either way."""
        balanced = 1 / self.shares[self.truth]
        return np.full(len(self.truth), 1 / len(self.truth)), balanced / balanced.sum()

    def _chance_gain(self) -> float:
        """Bound what the best of all class orders gains by chance, which grows with the number of classes."""
        return self.margin * math.sqrt(max(2, math.log2(self.classes) * 2))


def agreement(said: Ints, truth: Ints, classes: int) -> Floats:
    """Measure how much more often each (answer, label) pair occurs than if the two were unrelated."""
    joint = np.bincount(said * classes + truth, minlength=classes**2).reshape(classes, classes) / len(truth)
    return np.asarray(joint - np.outer(joint.sum(axis=1), joint.sum(axis=0)))


def best_order(excess: Floats) -> Ints:
    """Assign a label to each class so that they agree most."""
    from scipy.optimize import linear_sum_assignment

    return np.asarray(linear_sum_assignment(excess, maximize=True)[1])
