"""Measure memorisation: how much better an attack does on the training split than on a like holdout.

MCC depends on the mix of labels and values, which differs between the splits whenever the training file was
rebalanced. So the holdout is weighted to the training split's mix. A stratum is one label with one value.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from attrisk.analyses.attribute.attacks import WITH_MODEL, WITHOUT_MODEL
from attrisk.analyses.attribute.attacks.fitting import Guesses, choose_guesses
from attrisk.analyses.attribute.counts import Counts, Cut, Measurements
from attrisk.analyses.attribute.outcomes import Outcomes, count_cells
from attrisk.analyses.intervals import ConfidenceInterval, mcc_slopes, paired_interval, smoothed, strongest
from attrisk.core import limits
from attrisk.core.arrays import Array, Floats, Ints, PerRecord
from attrisk.core.metrics import SHIFT_LEVEL, Z_95, differs, mcc
from attrisk.formats.summary import Doubt, GroupGap
from attrisk.learners.known import KnownRecords
from attrisk.policy.doubts import doubt

LIKELIEST = "likeliest value"
_MOST_SLICES = 3
_CROSS_FITTING = math.sqrt(2)
"""Cross-fitted records each help to guess the other, so their errors are not independent, as counts assume.
Where the learners fit only noise, that doubles the variance."""
_MOST_UNMATCHED = 0.1  # of the training split, whose label and value nobody in the holdout has


def likeliest_values(records: KnownRecords, seed: int, split: str, rows: Ints) -> Guesses | None:
    """Guess the value with which the model finds each label likeliest; None where csmia guesses that too.

    With more than two classes, a rare label is seldom the predicted one, so the attacks that go by that miss
    its probability.
    """
    if records.n_classes == 2 or records.amounts is not None or not records.fit.has_scores:
        return None
    return choose_guesses(records.by_value(records.fit.likelihood), seed, split, rows)


def memorisation(attack: str, train: Counts, holdout: Counts | None) -> ConfidenceInterval | None:
    """Estimate one attack's MCC on the training split minus that on the weighted holdout."""
    if holdout is None or attack not in holdout.attacks:
        return None
    return _gap(train.cross_fitted(attack), holdout.cross_fitted(attack))


def label_gaps(measured: Measurements, attacks: Sequence[str]) -> Iterator[GroupGap]:
    """Measure memorisation within each label that has enough people in both splits, as one family."""
    train, holdout = measured.counts["train"], measured.counts.get("holdout")
    if holdout is None:
        return
    sizes = train.by_label.sizes
    shown = np.flatnonzero(np.minimum(sizes, holdout.by_label.sizes) >= limits.SMALLEST_GROUP).tolist()
    tables = {name: (train.cross_fitted(name), holdout.cross_fitted(name)) for name in attacks}
    if attacks and train.likeliest is not None and holdout.likeliest is not None:
        tables[LIKELIEST] = train.likeliest, holdout.likeliest
    for label in shown:
        gaps = {name: _gap(inside[[label]], outside[[label]]) for name, (inside, outside) in tables.items()}
        if figure := strongest(gaps, len(shown) * len(tables), measured.unknown, measured.exact):
            yield GroupGap(
                kind="label",
                group_by=measured.codebook.label,
                group=measured.codebook.classes[label],
                n=int(sizes[label]),
                memorisation=figure,
            )


def value_gaps(measured: Measurements, attacks: Sequence[str]) -> Iterator[GroupGap]:
    """Measure how much higher each value's advantage is on the training split, as one family.

    MCC hardly shows a rare value. Two values share one advantage, which matters more to the rarer.
    """
    train, holdout = measured.counts["train"], measured.counts.get("holdout")
    if holdout is None:
        return
    mix = train.strata * (holdout.strata > 0)
    sizes = np.array([mix.sum(axis=0), holdout.strata.sum(axis=0)])
    shown = np.flatnonzero(
        np.minimum(sizes, sizes.sum(axis=1)[:, None] - sizes).min(axis=0) >= limits.SMALLEST_GROUP
    )
    shown = shown[[sizes[0].argmin()]] if len(shown) == sizes.shape[1] == 2 else shown

    def gap(attack: str, value: int) -> ConfidenceInterval:
        is_held = np.arange(mix.shape[1]) == value
        weights = mix / np.where(is_held, sizes[0, value], sizes[0, value] - mix.sum())
        advantages, variance = [], 0.0
        for counts in (train, holdout):
            guessed, people = counts.cross_fitted(attack)[..., value], np.where(mix > 0, counts.strata, 1)
            rates = (guessed + 1) / (people + 2)
            advantages.append(float(np.sum(weights * guessed / people)))
            variance += float(np.sum(weights**2 * rates * (1 - rates) / people))
        return _around(advantages[0] - advantages[1], variance)

    for value in shown.tolist():
        gaps = {name: gap(name, value) for name in attacks}
        if figure := strongest(gaps, len(shown) * len(attacks), measured.unknown, measured.exact):
            name, n = measured.codebook.values[value], int(train.strata[:, value].sum())
            yield GroupGap(kind="value", group_by=measured.sensitive, group=name, n=n, memorisation=figure)


@dataclass(frozen=True)
class PairedGuesses(PerRecord):
    """One attack's guesses from models that had each record and from models that did not, as (record, block).

    The intervals are by the delta method, with each person's differences as one draw.
    """

    truth: Ints
    inside: Ints
    outside: Ints
    weights: Floats
    people: Ints

    @staticmethod
    def of(inside: Sequence[Outcomes], outside: Sequence[Outcomes], attack: str | None) -> "PairedGuesses":
        """Take an attack's cross-fitted guesses, or without one the likeliest values."""
        first, sides = inside[0], []
        for side in (inside, outside):
            guesses = (one.cross_fitted(attack) if attack else one.likeliest for one in side)
            sides.append(np.column_stack([one.values for one in guesses if one]))
        weights = np.ones(len(first)) if first.weights is None else first.weights
        return PairedGuesses(
            first.truth, sides[0], sides[1], weights, first.rows if first.people is None else first.people
        )

    def gap(self) -> ConfidenceInterval | None:
        """Subtract the two sides' MCC; None if everybody has one value."""
        if np.ptp(self.truth) == 0:
            return None
        values, blocks = (
            int(max(self.truth.max(), self.inside.max(), self.outside.max())) + 1,
            self.inside.shape[1],
        )
        figures, effects, steepest = [], [], 0.0
        for guesses in (self.inside, self.outside):
            cells = self.truth[:, None] * values + guesses
            table = count_cells(cells.ravel(), self.weights.repeat(blocks) / blocks, values, values)
            slopes = mcc_slopes(smoothed(table))
            figures.append(float(mcc(table)))
            effects.append(slopes.ravel()[cells].mean(axis=1))
            steepest = max(steepest, float(np.ptp(slopes[table.any(axis=1)], axis=1).mean()))
        people = self.weights.sum()  # the variance also allows for one guess that differs and was not seen
        differences = effects[0] - effects[1]
        variance = (
            self._summed_squares(differences - differences @ self.weights / people) + steepest**2 / blocks
        )
        return _around(figures[0] - figures[1], variance / people**2)

    def advantage_gap(self, holders: Ints) -> ConfidenceInterval | None:
        """Subtract the two sides' advantage on the value or values of some records."""
        is_held, value, variance = np.isin(self.truth, held := np.unique(self.truth[holders])), 0.0, 0.0
        if is_held.all():
            return None
        gains = np.isin(self.inside, held).mean(axis=1) - np.isin(self.outside, held).mean(axis=1)
        for among, sign in ((is_held, 1), (~is_held, -1)):
            people = self.weights[among].sum()
            gain = float(gains[among] @ self.weights[among] / people)
            value += sign * gain
            variance += (self._summed_squares((gains - gain) * among) + 1) / people**2
        return _around(value, variance)

    def _summed_squares(self, by_record: Floats) -> float:
        weighted = by_record * self.weights
        if self.weights.min() < 1:
            return float(
                np.square(np.bincount(np.unique(self.people, return_inverse=True)[1], weighted)).sum()
            )
        return float(np.square(weighted).sum())


def _around(gap: float, variance: float) -> ConfidenceInterval:
    half = Z_95 * math.sqrt(variance)
    return ConfidenceInterval(gap, gap, half, half, limit=2)


def memorised_slices(measured: Measurements, attacks: Sequence[str], margin: float) -> Iterator[GroupGap]:
    """Find levels of the known columns in which a sample shows memorisation.

    A quick score picks a few. Their intervals hold together over all the levels that it chose among.
    """
    if measured.sample is None or measured.holdout_sample is None or not attacks:
        return
    samples, codebook = (measured.sample, measured.holdout_sample), measured.codebook
    ranked = sorted(_scored_slices(measured.cuts, samples, attacks), key=lambda one: -one[0])
    for _, cut, level in ranked[:_MOST_SLICES]:
        parts = [
            sample.take(np.flatnonzero(codes == level))
            for sample, codes in zip(samples, cut.codes, strict=True)
        ]
        tables = {
            name: [part.by_stratum(part.cross_fitted(name), codebook) for part in parts] for name in attacks
        }
        gaps = {name: _gap(*both) for name, both in tables.items()}
        figure = strongest(gaps, len(ranked) * len(attacks), measured.unknown, measured.exact)
        if figure and figure.low > margin:
            n = int(tables[attacks[0]][0].sum())
            yield GroupGap(
                kind="slice", group_by=cut.column, group=cut.levels[level], n=n, memorisation=figure
            )


def _scored_slices(
    cuts: Sequence[Cut], samples: Sequence[Outcomes], attacks: Sequence[str]
) -> Iterator[tuple[float, Cut, int]]:
    """Score each level by how much oftener an attack is right on its training records, in standard errors."""
    weights = [np.ones(len(one)) if one.weights is None else one.weights for one in samples]
    rights = [
        np.array([(one.cross_fitted(name).values == one.truth) * weight for name in attacks])
        for one, weight in zip(samples, weights, strict=True)
    ]
    for cut in cuts:
        size = len(cut.levels)
        people = np.array(
            [np.bincount(codes, own, size) for codes, own in zip(cut.codes, weights, strict=True)]
        )
        levels = np.flatnonzero(people.min(axis=0) >= limits.SMALLEST_GROUP)
        if len(levels) and np.count_nonzero(people[0]) > 1:
            inside, outside = (
                np.array([np.bincount(codes, one, size)[levels] for one in right]) / count[levels]
                for codes, right, count in zip(cut.codes, rights, people, strict=True)
            )
            scores = (inside - outside).max(axis=0) / np.sqrt((1 / people[:, levels]).sum(axis=0))
            yield from (
                (score, cut, level) for score, level in zip(scores.tolist(), levels.tolist(), strict=True)
            )


def added_on(counts: Counts) -> ConfidenceInterval | None:
    """Estimate informed's MCC minus imputation's on one split."""
    if counts.paired is None or counts.n < limits.SMALLEST_GROUP:
        return None
    paired = paired_interval(counts.paired)
    return paired and paired.widened(_CROSS_FITTING)


def added_beyond_holdout(train: Counts, holdout: Counts | None) -> ConfidenceInterval | None:
    """Estimate what the model adds on the training split, less what it adds for people it never saw.

    That part is a pattern in the population which imputation failed to learn. A model that misleads on the
    holdout, as one that memorises does, is not charged for that too.
    """
    inside = added_on(train)
    outside = None if holdout is None or inside is None else _added_on_like_holdout(train, holdout)
    if inside is None or outside is None:
        return inside
    beyond = inside - outside
    low, high = np.minimum(inside.bounds(), beyond.bounds()).tolist()
    median = min(inside.median, beyond.median)
    return ConfidenceInterval(min(inside.value, beyond.value), median, median - low, high - median, limit=2)


def holdout_weights(train: Array, holdout: Array) -> Floats:
    """Weigh the holdout's people in each stratum up to the training split's. 0 where either has none."""
    return np.divide(train, holdout, out=np.zeros(train.shape), where=holdout > 0)


def _added_on_like_holdout(train: Counts, holdout: Counts) -> ConfidenceInterval | None:
    plain = (
        None
        if holdout.paired is None or holdout.n < limits.SMALLEST_GROUP
        else paired_interval(holdout.paired)
    )
    weights = holdout_weights(train.strata, holdout.strata)
    with_model, without = (
        mcc(np.einsum("lv,lvg->vg", weights, holdout.cross_fitted(name)))
        for name in (WITH_MODEL, WITHOUT_MODEL)
    )
    if plain is None or np.isnan(value := float(with_model - without)):
        return None
    # Kish's design effect: uneven weights make the holdout count for less.
    effect = holdout.n * np.sum(holdout.strata * weights**2) / np.sum(holdout.strata * weights) ** 2
    return ConfidenceInterval(value, value, plain.below, plain.above, limit=2).widened(math.sqrt(effect))


def _gap(train: Floats, holdout: Floats) -> ConfidenceInterval | None:
    """Subtract the MCC of two (label, value, guess) tables, on the strata that both have."""
    mix = train.sum(axis=2) * (holdout.sum(axis=2) > 0)
    enough = min(mix.sum(), holdout[mix > 0].sum()) >= limits.SMALLEST_GROUP
    if not enough or np.count_nonzero(mix.sum(axis=0)) < 2:
        return None
    (inside, first), (outside, second) = (
        _standardised_mcc(table, mix / mix.sum()) for table in (train, holdout)
    )
    return _around(inside - outside, first + second)


def _standardised_mcc(table: Floats, mix: Floats) -> tuple[float, float]:
    """Compute the MCC that a split would have with this mix of strata, and its variance by the delta method.

    For the variance each stratum gains two imagined people, who are guessed rightly as often as the others.
    Without them, a small stratum whose guesses happen to agree would seem to have none.
    """
    values, sizes = table.shape[1], table.sum(axis=2)
    sizes = np.where(sizes > 0, sizes, 1)
    weighted = np.einsum("lv,lvg->vg", mix / sizes, table)
    right = (np.einsum("lvv->", table) + 1) / (table.sum() + 2)
    imagined = 2 * np.where(np.eye(values, dtype=bool), right, (1 - right) / (values - 1))
    shares = (table + imagined) / (sizes + 2)[..., None]
    slopes = mcc_slopes(np.einsum("lv,lvg->vg", mix, shares))
    variances = (shares * slopes**2).sum(axis=2) - (shares * slopes).sum(axis=2) ** 2
    return float(mcc(weighted)), float(np.sum(mix**2 * variances.clip(0) / sizes))


def holdout_shift(measured: Measurements) -> tuple[list[str], list[str], list[Doubt]]:
    """Compare the two splits by a chi-square test on each column.

    Returns:
        The label and the sensitive column, if their shares differ, which weighting makes up for; the other
        columns that differ even after weighting; and what may hide memorisation.
    """
    doubts = list(measured.overlaps)
    train, holdout = measured.counts["train"], measured.counts.get("holdout")
    if holdout is None or min(train.n, holdout.n) < limits.SMALLEST_GROUP:
        return [], [], doubts
    both = np.array([train.strata, holdout.strata])
    mixes = {measured.sensitive: both.sum(axis=1), measured.codebook.label: both.sum(axis=2)}
    level = SHIFT_LEVEL / (len(mixes) + len(measured.by_split))
    shifted = [name for name, table in measured.by_split.items() if differs(table, level)]
    if shifted:
        doubts.append(doubt("holdout-differs", columns=tuple(shifted)))
    if (unmatched := train.strata[holdout.strata == 0].sum() / train.strata.sum()) > _MOST_UNMATCHED:
        doubts.append(doubt("holdout-unmatched", share=float(unmatched), column=measured.sensitive))
    return [name for name, table in mixes.items() if differs(table, level)], shifted, doubts
