"""Measure how useful a model is, by a scikit-learn scorer, with an interval.

A scorer may be any function, so the interval is a jackknife: the people are dealt into 20 folds, and the
score is taken again without each. Two models share the folds, which makes their difference far more exact.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names, make_scorer, mean_pinball_loss, roc_auc_score

from attrisk.analyses.audit import Audit
from attrisk.core import seeds
from attrisk.core.arrays import Array, Floats, Ints
from attrisk.core.errors import InputError, did_you_mean
from attrisk.core.metrics import binary_auc
from attrisk.data.people import PersonKey
from attrisk.data.records import BLOCK_ROWS, Records, Split
from attrisk.data.sampling import Sample, only_labelled
from attrisk.feed.target import Target, frame_of
from attrisk.formats.hardening import Usefulness
from attrisk.formats.summary import Estimate
from attrisk.hardening.operating_point import MeanAnswer, OperatingPoint
from attrisk.models.answers import Answers, ClassAnswers, NumericAnswers
from attrisk.models.diagnostics import error_summary_without_values
from attrisk.models.recipe import NoRecipe

FOLDS = 20
_T_QUANTILE = 2.093  # of 97.5%, with 19 degrees of freedom
_MOST_OF_A_FOLD = 0.25  # of the score

Replicates: TypeAlias = Floats
"""The score of all the records, and then that without each fold. NaN where it is undefined."""
_MOST_RECORDS = 100_000


@dataclass(frozen=True)
class Scorer:
    """A function `(estimator, X, y) -> score`, where higher is better."""

    name: str
    function: Callable[..., float]
    digest: str | None = None
    """Names a function of the user's own."""
    takes_weights: bool = True

    @property
    def is_users_own(self) -> bool:
        """Such a one is given the inputs, and the classes as the model spells them. Others get numbers."""
        return self.digest is not None


def default_scorer(original: Target) -> Scorer:
    if not original.task.is_regressor:
        return Scorer("roc_auc", _auc)
    if (quantile := quantile_of(original)) is None:
        return named_scorer("neg_root_mean_squared_error")
    return Scorer("neg_pinball_loss", make_scorer(mean_pinball_loss, greater_is_better=False, alpha=quantile))


def quantile_of(regressor: Target) -> float | None:
    try:
        return regressor.model.adapter.recipe_beside(regressor.model.spec.settings).quantile
    except NoRecipe:
        return None


def named_scorer(name: str) -> Scorer:
    if name not in get_scorer_names():
        hint = did_you_mean(name, get_scorer_names()) or " Give one such as roc_auc, or module:function."
        raise InputError(f"scikit-learn has no scorer {name!r}.{hint}")
    return Scorer(name, _auc if name == "roc_auc" else get_scorer(name))


def _auc(estimator: Any, records: Any, labels: Array, sample_weight: Floats | None = None) -> float:
    """Compute the AUC. With several classes it is that of each against the rest, weighted by their sizes."""
    scores, (classes, sizes) = estimator.predict_proba(records), np.unique(labels, return_counts=True)
    if len(classes) < 2:
        return np.nan

    def of_class(place: int) -> float:
        if sample_weight is None:
            return binary_auc(scores[:, place], labels == place)
        return float(roc_auc_score(labels == place, scores[:, place], sample_weight=sample_weight))

    return (
        of_class(1)
        if scores.shape[1] == 2
        else float(np.average(list(map(of_class, classes)), weights=sizes))
    )


class _Replay(BaseEstimator):  # type: ignore[misc]
    """Gives a scorer the answers that a model has given already about a frame's records."""

    def __init__(self, frame: pd.DataFrame, predictions: Array) -> None:
        self.frame, self.predictions = frame, predictions

    def predict(self, records: pd.DataFrame) -> Array:
        return self.predictions.take(self._rows(records))

    def _rows(self, records: pd.DataFrame) -> Ints:
        if records is not self.frame and not (
            isinstance(records, pd.DataFrame) and records.equals(self.frame.reindex(records.index))
        ):
            raise InputError("it may ask the model only about rows of X, with their own values and index.")
        return np.asarray(records.index)


class _ReplayedRegressor(RegressorMixin, _Replay):  # type: ignore[misc]
    pass


class _ReplayedClassifier(ClassifierMixin, _Replay):  # type: ignore[misc]
    def __init__(
        self, frame: pd.DataFrame, predictions: Array, probabilities: Floats, classes: Array
    ) -> None:
        super().__init__(frame, predictions)
        self.probabilities, self.classes_ = probabilities, classes

    def predict_proba(self, records: pd.DataFrame) -> Floats:
        return self.probabilities.take(self._rows(records), axis=0)


@dataclass(frozen=True)
class Evaluator:
    """Scores a model's answers about labelled records that it was not fitted on."""

    scorer: Scorer
    frame: pd.DataFrame
    labels: Array
    """Numbers, or places among the `classes`."""
    classes: Array | None
    folds: Ints
    weights: Floats | None = None

    def replicates(self, answers: Answers, rows: Ints | None = None) -> Replicates:
        """Score a model's answers about all the records, or about those at some `rows`."""
        rows = np.arange(len(self.labels)) if rows is None else rows
        labels = self.labels if self.classes is None else self.classes[self.labels]

        def score(kept: Ints) -> float:
            frame = self.frame.iloc[kept].reset_index(drop=True)
            model = self._replayed(frame, answers.take(kept))
            weighted = {} if self.weights is None else {"sample_weight": self.weights[kept]}
            try:
                return float(self.scorer.function(model, frame, labels[kept], **weighted))
            except InputError:
                raise
            except Exception as error:
                if len(kept) < len(labels):  # it may be undefined for a part, such as one class alone
                    return np.nan
                cause = error_summary_without_values(error, frame.columns)
                raise InputError(f"it fails on this model's answers ({cause}). Choose another.") from None

        with warnings.catch_warnings(action="ignore"):
            found = np.array([score(rows), *(score(rows[self.folds[rows] != fold]) for fold in range(FOLDS))])
        return np.where(np.isfinite(found), found, np.nan)

    def without_a_model(self) -> Answers:
        """Answer every record with the mean label, or with the classes' shares."""
        count = len(self.labels)
        if self.classes is None:
            return NumericAnswers(np.full(count, np.average(self.labels, weights=self.weights)))
        shares = np.bincount(self.labels, self.weights, len(self.classes))
        shares = shares / shares.sum()
        return ClassAnswers(np.full(count, shares.argmax()), np.tile(shares, (count, 1)))

    def _replayed(self, frame: pd.DataFrame, answers: Answers) -> _Replay:
        if isinstance(answers, NumericAnswers):
            return _ReplayedRegressor(frame, answers.values)
        assert isinstance(answers, ClassAnswers)
        assert self.classes is not None
        scores = answers.probabilities
        scores = np.eye(len(self.classes))[answers.labels] if scores is None else scores
        order = np.argsort(self.classes)  # which scikit-learn's metrics count on
        return _ReplayedClassifier(frame, self.classes[answers.labels], scores[:, order], self.classes[order])


def jackknife_estimate(replicates: Replicates) -> Estimate:
    """Give a score, or a difference of two, with its 95% interval."""
    value, others = float(replicates[0]), replicates[1:][~np.isnan(replicates[1:])]
    margin = _T_QUANTILE * float(np.sqrt((FOLDS - 1) * others.var())) if len(others) else 0.0
    return Estimate(value=value, low=value - margin, high=value + margin)


def usefulness(replicates: Replicates, original: Replicates) -> Usefulness:
    return Usefulness(score=jackknife_estimate(replicates), loss=jackknife_estimate(original - replicates))


def can_be_shown(replicates: Replicates, *, is_regressor: bool) -> bool:
    """Tell whether a score is defined, and does not give away one person's extreme label."""
    if np.isnan(replicates).any():
        return False
    shifts = np.sort(np.abs(replicates[1:] - replicates[0]))
    return not (is_regressor and shifts[-1] > max(_MOST_OF_A_FOLD * abs(replicates[0]), 3 * shifts[-3]))


@dataclass(frozen=True)
class EvaluationSet:
    """The labelled records of a split, or a sample of them, with the scorer that judges models on them."""

    audit: Audit
    scorer: Scorer
    split: Split = "holdout"
    """The training split serves only to check the scorer, and to compare two models' answers."""
    stand_in: Answers | None = None
    """The answers of a refit, where the original itself was fitted on these records."""

    @property
    def original(self) -> Target:
        return self.audit.target

    @cached_property
    def records(self) -> Records:
        audit, table, label = self.audit, self.audit.table, self.audit.label
        secrets = (column for secret in audit.secrets for column in secret.columns)
        names = [
            *self.original.inputs,
            label,
            *audit.subgroups,
            *secrets,
            *filter(None, [audit.person, self.original.weight]),
        ]
        sample = Sample.of(table, [self.split], _MOST_RECORDS, audit.spec.seed).records(names)
        return only_labelled(table, sample, label)

    @cached_property
    def people(self) -> Ints:
        """Each record's person."""
        records, person = self.records, self.audit.person
        return pd.factorize(PersonKey.of(self.audit.table, [person])(records))[0] if person else records.rows

    @property
    def weights(self) -> Floats | None:
        """The records' weights, if the model has some and the holdout holds them too."""
        given = self.records[self.original.weight] if self.original.weight else None
        return given if given is not None and (given >= 0).all() and given.any() else None

    def operating_point(self, answers: Answers) -> OperatingPoint | None:
        """Take a model's labels as those to keep; None for a regressor."""
        if not isinstance(answers, ClassAnswers):
            return None
        task, most_loss = self.original.task, self.audit.spec.harden.max_recall_loss
        return OperatingPoint(
            task.names, task.of_labels(self.records[self.original.label]), answers, self.weights, most_loss
        )

    def losses(self, original: Answers, new: Answers, allowed: float | None = None) -> list[str]:
        """Say how a new model no longer does the original's job, by more than a part of it."""
        most = self.audit.spec.harden.max_recall_loss
        allowed = most if allowed is None else allowed
        if most == 1:
            return []
        if (point := self.operating_point(original)) and isinstance(new, ClassAnswers):
            return list(point.losses(new, allowed))
        if isinstance(original, NumericAnswers) and isinstance(new, NumericAnswers) and self._aims_at_mean:
            return list(
                MeanAnswer(self._evaluator.labels, original.values, self.weights).losses(new, allowed)
            )
        return []

    @cached_property
    def _aims_at_mean(self) -> bool:
        return quantile_of(self.original) is None

    @cached_property
    def original_answers(self) -> Answers:
        return self.answers(self.original) if self.stand_in is None else self.stand_in

    def answers(self, target: Target, records: Records | None = None) -> Answers:
        """Query a model about these records or others, with its classes in the original's order."""
        records = self.records if records is None else records
        blocks = (records.take(slice(at, at + BLOCK_ROWS)) for at in range(0, len(records), BLOCK_ROWS))
        answers = Answers.concat([target.query(block) for block in blocks])
        return self.original.task.translated(answers, target.task.names)

    def replicates(self, answers: Answers, rows: Ints | None = None) -> Replicates:
        """Score a model's answers about all the records, or about those at some `rows`."""
        try:
            return self._evaluator.replicates(answers, rows)
        except InputError as error:
            raise self.audit.spec.error("harden.scorer", str(error)) from None

    def constant_score(self) -> Replicates:
        """Score a model that gives everybody the same answer."""
        return self.replicates(self._evaluator.without_a_model())

    @cached_property
    def _evaluator(self) -> Evaluator:
        records, original, people = self.records, self.original, self.people
        task, values, is_own = original.task, records[original.label], self.scorer.is_users_own
        frame = (
            frame_of(original.converters, records)
            if is_own
            else pd.DataFrame(index=pd.RangeIndex(len(records)))
        )
        folds: Ints = (seeds.uniform(self.audit.spec.seed, "usefulness", people) * FOLDS).astype(np.intp)
        weights = self.weights if self.scorer.takes_weights else None
        if (amounts := task.numbers(values)) is not None:
            return Evaluator(self.scorer, frame, amounts, None, folds, weights)
        classes = np.asarray(task.own) if is_own else np.arange(task.width)
        return Evaluator(self.scorer, frame, task.of_labels(values), classes, folds, weights)
