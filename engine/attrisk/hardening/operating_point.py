"""Keep a model's operating point: each class's share of the people and its recall, or the mean answer.

Stricter settings pull scores towards the mean, so a rare class is predicted less often even as the AUC rises.
A moved threshold mends that.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from attrisk.core import limits
from attrisk.core.arrays import Bools, Floats, Ints
from attrisk.core.text import amount
from attrisk.formats.hardening import ClassFigures, ClassUsefulness
from attrisk.models.answers import ClassAnswers, NumericAnswers
from attrisk.models.thresholds import Thresholds

ABOUT = 0.1
"""A recall that changes by no more than this part of itself is kept."""
_FEW = 5  # records, whose labels may change without any threshold being moved
_CLEAR = 2  # standard errors
_MOST_GROWTH = 1.2  # of a share, to keep a recall
_MOST_MOVES = 60
_MOST_SHOWN = 30
_TINY = 1e-12


@dataclass(frozen=True)
class OperatingPoint:
    """The original's answers about some labelled records that it never saw."""

    names: Sequence[str]
    truth: Ints
    original: ClassAnswers
    weights: Floats | None
    most_loss: float
    """The part of a recall or a share that a new model may lose."""

    def thresholds_for(self, answers: ClassAnswers) -> Thresholds | None:
        """Find the thresholds that restore it; None if a model keeps it as it is, or has none that help."""
        if answers.probabilities is None or self.most_loss == 1 or self._is_kept(answers.labels):
            return None
        logs, shifts = np.log(answers.probabilities.clip(_TINY)), np.zeros(len(self.names))
        labels, is_settled = logs.argmax(axis=1), np.zeros(len(shifts), bool)
        for _ in range(_MOST_MOVES):
            strays = self._strays(labels) * ~is_settled
            if len(shifts) == 2:  # one line parts both, and it is drawn for the rarer
                strays[self._given.argmax()] = 0
            if not strays.any():
                break
            moved = int(strays.argmax())
            others = np.delete(logs - shifts, moved, axis=1).max(axis=1)
            before, shifts[moved] = shifts[moved], self._cut(logs[:, moved] - others, moved)
            is_settled &= shifts[moved] == before
            is_settled[moved], labels = True, (logs - shifts).argmax(axis=1)
        found = _rounded(np.exp(shifts) / np.exp(shifts).sum(), answers.probabilities, labels)
        is_better = (
            self._strays(found.labels(answers.probabilities)).max() < self._strays(answers.labels).max()
        )
        return found if is_better else None

    def losses(self, answers: ClassAnswers, allowed: float) -> Iterator[str]:
        """Say which classes lose more than a part of their recall, or else of their share, beyond chance."""
        for place in np.flatnonzero(self._sizes >= limits.SMALLEST_GROUP).tolist():
            before, after, name = self.original.labels == place, answers.labels == place, self.names[place]
            found, now_found = before[self.truth == place], after[self.truth == place]
            if _falls(found, now_found, allowed):
                yield (
                    f"Its recall of “{name}” is {now_found.mean():.1%}, and the original's "
                    f"{found.mean():.1%}."
                )
            elif any(_falls(*pair, max(allowed, 2 * ABOUT)) for pair in ((before, after), (after, before))):
                yield f"It answers “{name}” for {after.mean():.1%}, and the original for {before.mean():.1%}."

    def by_class(self, answers: ClassAnswers) -> Iterator[ClassUsefulness]:
        """Describe the largest classes that can be shown, before and after."""
        for place in sorted(np.argsort(-self._sizes, kind="stable")[:_MOST_SHOWN].tolist()):
            if (size := self._sizes[place]) >= limits.SMALLEST_GROUP:
                yield ClassUsefulness(
                    name=self.names[place],
                    n=size,
                    true_share=np.average(self.truth == place, weights=self.weights),
                    before=self._figures(self.original, place),
                    after=self._figures(answers, place),
                )

    @property
    def _room(self) -> float:
        """The part of a recall that may be lost before a threshold moves."""
        return min(ABOUT, self.most_loss)

    @cached_property
    def _sizes(self) -> Ints:
        return self._counts(self.truth)

    @cached_property
    def _given(self) -> Ints:
        return self._counts(self.original.labels)

    @cached_property
    def _found(self) -> Ints:
        return self._counts(self.truth[self.original.labels == self.truth])

    def _counts(self, labels: Ints) -> Ints:
        return np.bincount(labels, minlength=len(self.names))

    def _changes(self, labels: Ints) -> tuple[Ints, Ints]:
        """Count for each class how many more or fewer get its label, and how many fewer of it are found."""
        found = self._counts(labels[labels == self.truth])
        return np.abs(self._counts(labels) - self._given), self._found - found

    def _is_kept(self, labels: Ints) -> bool:
        """Tell whether no threshold need move. A share may stray twice as far while its recall stays."""
        changed, lost = (np.where(np.abs(one) < _FEW, 0, one) for one in self._changes(labels))
        room = np.where(np.abs(lost) > ABOUT * self._found, ABOUT, 2 * ABOUT)
        return bool((lost <= self._room * self._found).all() and (changed <= room * self._given).all())

    def _strays(self, labels: Ints) -> Floats:
        """Measure for each class by what part its share has changed, or its recall fallen."""
        changed, lost = self._changes(labels)
        return np.asarray(np.maximum(changed / self._given.clip(_FEW), lost / self._found.clip(_FEW)))

    def _cut(self, margins: Floats, place: int) -> float:
        """Find the margin above which as many get a label as before, or a few more for its recall."""
        order = np.argsort(-margins, kind="stable")
        ranked = np.concatenate([[margins.max() + 1], margins[order], [margins.min() - 1]])
        counts = np.flatnonzero(np.diff(ranked) < -_TINY)  # equal scores cannot be parted
        found = np.append(0, np.cumsum(self.truth[order] == place))[counts]
        given = self._given[place]
        keeps_recall = (found >= (1 - self._room) * self._found[place]) & (counts <= _MOST_GROWTH * given)
        keeps_recall &= counts >= given / _MOST_GROWTH
        choices = counts[keeps_recall] if keeps_recall.any() else counts
        count = choices[np.abs(np.log((choices + 1) / (given + 1))).argmin()]
        return float(ranked[count : count + 2].mean())

    def _figures(self, answers: ClassAnswers, place: int) -> ClassFigures:
        is_given, is_true = answers.labels == place, self.truth == place
        mean_score = error = None
        if answers.probabilities is not None:
            scores = answers.probabilities[:, place]
            weights = np.ones(len(scores)) if self.weights is None else self.weights
            tenths = np.quantile(scores, np.arange(1, 10) / 10).searchsorted(scores)
            mean_score = np.average(scores, weights=weights)
            error = np.abs(np.bincount(tenths, weights * (scores - is_true))).sum() / weights.sum()
        return ClassFigures(
            share=is_given.mean(),
            recall=is_given[is_true].mean(),
            precision=is_true[is_given].mean() if is_given.sum() >= limits.SMALLEST_GROUP else None,
            mean_score=mean_score,
            calibration_error=error,
        )


@dataclass(frozen=True)
class MeanAnswer:
    """A regressor's answers about some labelled records that it never saw.

    Its error hardly shows a wrong level if the labels are noisy, as counts of rare events are.
    """

    labels: Floats
    original: Floats
    weights: Floats | None

    def losses(self, answers: NumericAnswers, allowed: float) -> Iterator[str]:
        """Say so if the mean answer strays further from the labels', by a part of their size or spread."""
        true, before, after = np.average([self.labels, self.original, answers.values], 1, self.weights)
        spread = self.labels.std()
        unit = min(true, spread) if self.labels.min() >= 0 else spread
        is_clear = abs(after - true) > _CLEAR * spread / np.sqrt(len(self.labels))
        if is_clear and abs(after - true) - abs(before - true) > allowed * unit:
            yield (
                f"Its mean answer is {amount(after)}, and the original's {amount(before)}, where the labels' "
                f"mean is {amount(true)}."
            )


def _falls(before: Bools, after: Bools, allowed: float) -> bool:
    """Tell whether a count falls by more than a part of itself, and by more than chance explains."""
    lost = int(before.sum()) - int(after.sum())
    return bool(lost > allowed * before.sum() and lost > _CLEAR * np.sqrt((before != after).sum()))


def _rounded(by_class: Floats, probabilities: Floats, labels: Ints) -> Thresholds:
    """Round thresholds to the fewest digits that change hardly any label, so none is anybody's score."""
    for digits in range(2, 7):
        rounded = [float(f"{one:.{digits}g}") for one in by_class.tolist()]
        if len(rounded) == 2:
            smaller = int(by_class.argmin())
            rounded[1 - smaller] = round(1 - rounded[smaller], 15)
        found = Thresholds(tuple(rounded))
        ratios = np.sort(probabilities / rounded, axis=1)
        is_changed = (found.labels(probabilities) != labels) | np.isclose(
            ratios[:, -1], ratios[:, -2], 1e-6, 0
        )
        if is_changed.sum() <= np.bincount(labels)[np.unique(labels)].min() // 100:
            break
    return found
