"""Runs any attack: hands it only what it is granted, cross-fits it, and turns its strengths into guesses."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from attrisk import seeds
from attrisk.arrays import Ints
from attrisk.attacks.attack import Attack, Background, Grant, Guesser, Victims
from attrisk.attacks.guesses import Guesses, choose
from attrisk.attacks.lomia import AttackSet, Lomia
from attrisk.attacks.thinning import thin

FOLDS = 3


@dataclass(frozen=True)
class Prepared:
    """An attack that is ready to guess any shard of either split."""

    attack: Attack
    seed: int
    whole: Guesser | None
    """Prepared on the whole sample. None when that would show the attack its victims' true values."""
    apart: tuple[Guesser, ...] = ()
    """For each fold, the guesser prepared on the other folds."""
    unknown: frozenset[str] = frozenset()

    def guess(self, victims: Victims, rows: Ints, split: str) -> Guesses:
        if self.whole is None:
            return self._by_fold(victims, rows, split)
        return choose(self.whole.strengths(self._shown(victims)), self.seed, split, rows)

    def guess_apart(self, victims: Victims, rows: Ints, split: str) -> Guesses | None:
        """The guesses without the attack's own fit to these records; None when `guess` has none."""
        return self._by_fold(victims, rows, split) if self.apart and self.whole else None

    def hiding(self, unknown: Iterable[str]) -> "Prepared":
        """LOMIA as it guesses without these columns, with no new query and no retraining."""
        assert isinstance(self.whole, Lomia), "other attacks are prepared anew for each scenario"
        return replace(self, unknown=frozenset(unknown))

    @property
    def attack_set(self) -> AttackSet | None:
        return self.whole.attack_set if isinstance(self.whole, Lomia) else None

    def _shown(self, victims: Victims) -> Victims:
        known = tuple(attribute for attribute in victims.attributes if attribute.name not in self.unknown)
        return _granted_victims(self.attack, replace(victims, attributes=known))

    def _by_fold(self, victims: Victims, rows: Ints, split: str) -> Guesses:
        """The holdout is dealt into folds too, so that both splits meet the same guessers."""
        shown, folds = self._shown(victims), fold_of(self.seed, split, rows)
        strengths = np.empty((len(shown), shown.values))
        for fold, guesser in enumerate(self.apart):
            which = np.flatnonzero(folds == fold)
            strengths[which] = guesser.strengths(shown.take(which))
        return choose(strengths, self.seed, split, rows)


def prepare(
    attack: Attack,
    sample: Victims,
    rows: Ints,
    background: Background,
    truth: Ints,
    *,
    cross_fit: bool = False,
    most: int | None = None,
) -> Prepared:
    """Prepare an attack on a sample of the training split, or on `most` of its records at a time."""
    shown = _granted_victims(attack, sample)

    def on(which: Ints) -> Guesser:
        which = which[thin(rows[which], most or len(rows), background.seed)]
        granted = _granted_background(attack, replace(background, examples=truth[which]))
        return attack.prepare(shown.take(which), granted)

    if not attack.learns:
        return Prepared(attack, background.seed, on(np.arange(0)))
    supervised = Grant.EXAMPLES in attack.grants
    folds = fold_of(background.seed, "train", rows)
    with threadpool_limits(1):  # BLAS adds in an order that depends on its threads
        whole = None if supervised else on(np.arange(len(shown)))
        apart = [on(np.flatnonzero(folds != fold)) for fold in range(FOLDS) if supervised or cross_fit]
    return Prepared(attack, background.seed, whole, tuple(apart))


def fold_of(seed: int, split: str, rows: Ints) -> Ints:
    return (seeds.uniform(seed, f"fold/{split}", rows) * FOLDS).astype(int)


def _granted_victims(attack: Attack, victims: Victims) -> Victims:
    grants, tallies = attack.grants, victims.tallies
    # When the model does not take the secret, its real answer is one that anybody can ask for.
    sees_real = Grant.OBSERVED in grants or (tallies is None and Grant.SCORES in attack.uses)
    if tallies is not None and Grant.SCORES not in grants:
        tallies = tallies.labels_only() if Grant.LABELS in grants else None
    return replace(victims, tallies=tallies, observed=victims.observed if sees_real else None)


def _granted_background(attack: Attack, background: Background) -> Background:
    return Background(
        background.seed,
        background.ensemble,
        candidate_prior=background.candidate_prior if Grant.PRIOR in attack.grants else None,
        confusion=background.confusion if Grant.CONFUSION in attack.grants else None,
        examples=background.examples if Grant.EXAMPLES in attack.grants else None,
    )
