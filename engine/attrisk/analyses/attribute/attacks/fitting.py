"""Fit any attack: give it only what it declares, cross-fit it, and turn its decision values into guesses."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias, cast

import numpy as np

from attrisk.analyses.attribute.attacks.declaration import (
    Attack,
    AttackSetInfo,
    AttackSetModel,
    Capability,
    Reuse,
)
from attrisk.core import seeds
from attrisk.core.arrays import Bools, Floats, Ints, max_last, sum_last, take_first
from attrisk.core.seeds import in_sample, subsample
from attrisk.core.threads import one_thread
from attrisk.learners.known import TOLERANCE, AboveUsual, AttackModel, AuxiliaryKnowledge, KnownRecords

FOLDS = 3

Fold: TypeAlias = int | None
"""The fold that an attack model leaves out; None for the one that is fitted on all."""


@dataclass(frozen=True)
class Guesses:
    """One attack's guess for each of some records."""

    values: Ints
    score: Floats
    """How far the guessed value's decision lies above the next; 0 for a tie."""
    tied: Bools
    decisions: Floats
    """The attack model's decision for each (record, value)."""
    sureness: Floats
    """What to pick people by: the guess's probability where the attack has one, and otherwise the score."""

    def tied_values(self, which: Ints) -> Bools:
        """Tell, for some records, which values share the highest decision."""
        decisions = take_first(self.decisions, which)
        return np.asarray(decisions >= _tie_floor(max_last(decisions))[:, None])

    def favouring(self, value: int) -> Floats:
        """Measure how far one value's decision lies above the best of the others, to rank records by."""
        return self.decisions[:, value] - max_last(np.delete(self.decisions, value, axis=1))


def choose_guesses(decisions: Floats, seed: int, split: str, rows: Ints) -> Guesses:
    """Guess each record's value with the highest decision. The seed breaks ties evenly."""
    best, second = decisions[:, 0], np.full(len(decisions), -np.inf)
    values = np.zeros(len(best), np.int16)
    for value in range(1, decisions.shape[1]):
        decision = decisions[:, value]
        np.maximum(values, (decision > best) * np.int16(value), out=values)
        lower, best = np.minimum(best, decision, dtype=float), np.maximum(best, decision, dtype=float)
        second = lower if value == 1 else np.maximum(second, lower, out=lower)

    floor = _tie_floor(best)
    tied = second >= floor
    which = np.flatnonzero(tied)
    is_best = take_first(decisions, which) >= floor[which, None]
    values[which] = _pick(is_best, seeds.uniform(seed, f"tie/{split}", rows[which]))
    score = np.subtract(best, second, out=second)
    score[which] = 0
    return Guesses(values, score, tied, decisions, score)


def _tie_floor(best: Floats) -> Floats:
    floor = np.abs(best)
    floor *= -TOLERANCE
    floor += best
    return floor


def _pick(is_best: Bools, draws: Floats) -> Ints:
    """Pick one of each record's tied values, by its random draw between 0 and 1."""
    to_pass = (draws * sum_last(is_best)).astype(np.int16)
    picked = np.zeros(len(draws), np.int16)
    for entry in is_best.T:
        to_pass -= entry
        picked += to_pass >= 0
    return picked


FoldRecords: TypeAlias = tuple[Ints, KnownRecords]
"""Some of a batch's records, with their places in it."""


@dataclass(frozen=True)
class Batch:
    """Some records of a split, for any number of attacks to guess.

    The holdout has folds and a sample as the training split does, so that both meet the same attack models.
    """

    records: KnownRecords
    rows: Ints
    """Their places in the split, which decide folds and ties."""
    split: str
    seed: int
    sample_share: float = 1
    """The share of the training split that the attacks were fitted on."""

    @cached_property
    def folds(self) -> list[FoldRecords]:
        return self._parted(self._fold_numbers)

    @cached_property
    def sampled_folds(self) -> list[FoldRecords]:
        """The same for the records in the sample. Any record may be of a person who has another there."""
        if self.sample_share >= 1 or self.records.people is not None:
            return self.folds
        return self._parted(
            np.where(in_sample(self.rows, self.sample_share, self.seed), self._fold_numbers, -1)
        )

    def guesses(self, decisions: Floats) -> Guesses:
        return choose_guesses(decisions, self.seed, self.split, self.rows)

    @cached_property
    def _fold_numbers(self) -> Ints:
        return fold_of(self.seed, self.split, self.rows, self.records.people)

    def _parted(self, folds: Ints) -> list[FoldRecords]:
        places = [np.flatnonzero(folds == fold) for fold in range(FOLDS)]
        return [(own, self.records.take(own)) for own in places]


@dataclass(frozen=True)
class FittedAttack:
    """An attack that is ready to guess any shard of either split."""

    attack: Attack
    on_all: AttackModel | None
    """Fitted on the whole sample. None when that would show the attack the true values that it guesses."""
    out_of_fold: tuple[AttackModel, ...] = ()
    """For each fold, the attack model fitted on the other folds."""
    unknown: frozenset[str] = frozenset()

    @staticmethod
    def of(attack: Attack, models: Mapping[Fold, AttackModel]) -> "FittedAttack":
        out_of_fold = tuple(models[fold] for fold in range(FOLDS) if fold in models)
        return FittedAttack(attack, models.get(None), out_of_fold)

    def guess(self, batch: Batch) -> Guesses:
        """Guess a batch of records."""
        if self.on_all is not None:
            guesses = batch.guesses(self.on_all.decision_function(self._shown(batch.records)))
            return _with_probabilities(guesses, [self.on_all])
        guesses = self._by_fold(batch, batch.folds, np.empty((batch.records.n_values, len(batch.rows))))
        return _with_probabilities(guesses, self.out_of_fold)

    def guess_out_of_fold(self, batch: Batch, guessed: Guesses) -> Guesses | None:
        """Guess each record with a model that was not fitted on it; None if `guess` does so already.

        `guessed` is what `guess` gave. It stands for the records outside the sample, which taught no model.
        """
        if not self.out_of_fold or self.on_all is None:
            return None
        return self._by_fold(batch, batch.sampled_folds, guessed.decisions.T.copy())

    def hiding(self, unknown: Iterable[str]) -> "FittedAttack":
        """Make a copy that guesses without these columns, with no new query and no new fit."""
        assert self.attack.reuse is Reuse.FITTED_MODEL, "other attacks are fitted again for each scenario"
        return replace(self, unknown=frozenset(unknown))

    @property
    def attack_set(self) -> AttackSetInfo | None:
        return cast(AttackSetModel, self.on_all).attack_set if self.attack.builds_attack_set else None

    def _shown(self, records: KnownRecords) -> KnownRecords:
        known = tuple(attribute for attribute in records.attributes if attribute.name not in self.unknown)
        return _visible_records(self.attack, replace(records, attributes=known))

    def _by_fold(self, batch: Batch, folds: Sequence[FoldRecords], decisions: Floats) -> Guesses:
        """Fill in (value, record) decisions for each fold's records, with that fold's model."""
        for attack_model, (places, records) in zip(self.out_of_fold, folds, strict=True):
            decided = attack_model.decision_function(self._shown(records))
            for whole, part in zip(decisions, decided.T, strict=True):
                whole[places] = part
        return batch.guesses(decisions.T)


def _with_probabilities(guesses: Guesses, models: Sequence[AttackModel]) -> Guesses:
    """Undo `above_usual`: a rare value can lie far above its usual share, and still be a poor bet."""
    usual = [one.usual for one in models if isinstance(one, AboveUsual)]
    if not usual:
        return guesses
    return replace(guesses, sureness=max_last(guesses.decisions) + (np.mean(usual, 0) - 1)[guesses.values])


def folds_to_fit(attack: Attack, *, cross_fit: bool) -> tuple[Fold, ...]:
    """List an attack's models. One that is given examples is always cross-fitted, and never sees all.

    `cross_fit` fits any other learner out of fold too, for measuring memorisation.
    """
    if Capability.EXAMPLES in attack.capabilities:
        return tuple(range(FOLDS))
    return (None, *range(FOLDS)) if attack.learns and cross_fit else (None,)


@dataclass(frozen=True)
class TrainingSet:
    """A sample of the training split, with all that any attack may learn from."""

    records: KnownRecords
    rows: Ints
    """Their places in the split, which decide their folds."""
    auxiliary: AuxiliaryKnowledge
    truth: Ints

    def fit_model(self, attack: Attack, fold: Fold, most_records: int | None = None) -> AttackModel:
        """Fit one attack model on the records outside a fold. It is shown only what its attack declares."""
        seed, rows = self.auxiliary.seed, self.rows
        which = np.flatnonzero(self.folds != fold) if attack.learns else np.arange(0)
        which = which[subsample(rows[which], most_records or len(rows), seed)]
        visible = _visible_knowledge(attack, replace(self.auxiliary, examples=self.truth[which]))
        with one_thread() if attack.learns else contextlib.nullcontext():
            # BLAS adds in an order that depends on its threads.
            return attack.fit(_visible_records(attack, self.records).take(which), visible)

    def fit(
        self, attack: Attack, *, cross_fit: bool = False, most_records: int | None = None
    ) -> FittedAttack:
        """Fit all of an attack's models, each on at most `most_records`."""
        folds = folds_to_fit(attack, cross_fit=cross_fit)
        models = {fold: self.fit_model(attack, fold, most_records) for fold in folds}
        return FittedAttack.of(attack, models)

    def guess(self, fitted: FittedAttack) -> Guesses:
        """Guess the sample's own records."""
        return fitted.guess(Batch(self.records, self.rows, "train", self.auxiliary.seed))

    def guess_from_few(self, attack: Attack, examples: int) -> Guesses | None:
        """Guess the sample out of fold from only so many examples; None if some fold cannot supply them."""
        supply = len(self.rows) - np.bincount(self.folds).max(initial=0)
        return self.guess(self.fit(attack, most_records=examples)) if examples <= supply else None

    @property
    def folds(self) -> Ints:
        return fold_of(self.auxiliary.seed, "train", self.rows, self.records.people)


def fold_of(seed: int, split: str, rows: Ints, people: Ints | None = None) -> Ints:
    """Give each record its fold. A person's records share one, or some would teach the others' value."""
    purpose, keys = (f"fold/{split}", rows) if people is None else ("fold/person", people)
    return (seeds.uniform(seed, purpose, keys) * FOLDS).astype(int)


def _visible_records(attack: Attack, records: KnownRecords) -> KnownRecords:
    capabilities, tallies = attack.capabilities, records.tallies
    # When the model does not take the secret, its real answer is one that anybody can ask for.
    sees_observed = Capability.OBSERVED in capabilities or (
        tallies is None and Capability.SCORES in attack.uses
    )
    if tallies is not None and Capability.SCORES not in capabilities:
        tallies = tallies.without_probabilities() if Capability.LABELS in capabilities else None
    observed = records.observed if sees_observed else None
    inferred = records.inferred if attack.builds_attack_set else None
    errors = None if tallies is None and observed is None else records.errors
    return replace(records, tallies=tallies, observed=observed, inferred=inferred, errors=errors)


def _visible_knowledge(attack: Attack, auxiliary: AuxiliaryKnowledge) -> AuxiliaryKnowledge:
    return AuxiliaryKnowledge(
        auxiliary.seed,
        auxiliary.ensemble if attack.builds_attack_set else AuxiliaryKnowledge.ensemble,
        candidate_prior=auxiliary.candidate_prior if Capability.PRIOR in attack.capabilities else None,
        confusion=auxiliary.confusion if Capability.CONFUSION in attack.capabilities else None,
        examples=auxiliary.examples if Capability.EXAMPLES in attack.capabilities else None,
    )
