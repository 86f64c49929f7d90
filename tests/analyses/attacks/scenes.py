"""Records built straight from a DataFrame and `predict_proba`, with none of attrisk's other layers."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.metrics import matthews_corrcoef

from attrisk.analyses.attribute.attacks import ATTACKS
from attrisk.analyses.attribute.attacks.declaration import cases
from attrisk.analyses.attribute.attacks.fitting import Batch, TrainingSet
from attrisk.learners.known import Attribute, AuxiliaryKnowledge, KnownRecords
from attrisk.queries.tallies import ClassTallies


@dataclass(frozen=True)
class Scene:
    records: KnownRecords
    auxiliary: AuxiliaryKnowledge
    truth: np.ndarray

    @property
    def rows(self):
        return np.arange(len(self.truth))

    def changed(self, **fields):
        return replace(self, records=replace(self.records, **fields))

    def with_ensemble(self, ensemble):
        return replace(self, auxiliary=replace(self.auxiliary, ensemble=ensemble))

    def fit(self, name, **options):
        return fit_attack(ATTACKS[name], self.records, self.rows, self.auxiliary, self.truth, **options)

    def guess(self, attack, split="train"):
        fitted = self.fit(attack) if isinstance(attack, str) else attack
        return fitted.guess(Batch(self.records, self.rows, split, self.auxiliary.seed))

    def guess_out_of_fold(self, fitted, split="train", sample_share=1):
        batch = Batch(self.records, self.rows, split, self.auxiliary.seed, sample_share)
        return fitted.guess_out_of_fold(batch, fitted.guess(batch))

    def mcc(self, attack):
        return matthews_corrcoef(self.truth, self.guess(attack).values)


def one_candidate(probabilities):
    share = np.eye(probabilities.shape[1])[probabilities.argmax(axis=1)][:, None]
    return ClassTallies(share, share * probabilities[:, None], probabilities[:, None])


def scene_of(model, frame, label, secret, *, unknown=(), value_of=None, like=None):
    """`like` is the table that supplies the codes, when `frame` is its holdout."""
    like = frame if like is None else like
    inputs = frame.drop(columns=label)
    candidates = np.unique(like[secret])
    value_of = np.arange(len(candidates)) if value_of is None else np.array(value_of)
    classes = len(model.classes_)

    grid = list(itertools.product(*(np.unique(like[name]) for name in unknown)))
    share, confidence, probability = np.zeros((3, len(frame), len(candidates), classes))
    for (place, candidate), point in itertools.product(enumerate(candidates), grid):
        scores = model.predict_proba(
            inputs.assign(**{secret: candidate}, **dict(zip(unknown, point, strict=True)))
        )
        predicted = np.eye(classes)[scores.argmax(axis=1)]
        share[:, place] += predicted / len(grid)
        confidence[:, place] += predicted * scores / len(grid)
        probability[:, place] += scores / len(grid)

    def attribute(name):
        if pd.api.types.is_numeric_dtype(like[name]):
            return Attribute(name, None, frame[name].to_numpy(float))
        levels = pd.Index(like[name].dropna().unique()).sort_values()
        return Attribute(name, len(levels), levels.get_indexer(frame[name]).astype(np.int32))

    labels, real = np.searchsorted(model.classes_, frame[label]), model.predict_proba(inputs)
    values = np.searchsorted(candidates, frame[secret])
    counts = np.zeros((classes, classes))
    np.add.at(counts, (labels, real.argmax(axis=1)), 1)
    attributes = tuple(attribute(name) for name in inputs if name != secret and name not in unknown)
    return Scene(
        KnownRecords(
            attributes,
            labels,
            classes,
            value_of,
            ClassTallies(share, confidence, probability),
            one_candidate(real),
        ),
        AuxiliaryKnowledge(
            0, "forest", np.bincount(values) / len(values), counts / counts.sum(axis=1, keepdims=True)
        ),
        value_of[values],
    )


def random_scene(seed, size=200, *, value_of=(0, 1), classes=2, grid=1, attributes=3):
    """Arbitrary answers, coarse enough to tie, with the raw (record, candidate, point, class) scores."""
    rng = np.random.default_rng(seed)
    value_of = np.array(value_of)
    scores = rng.integers(1, 6, (size, len(value_of), grid, classes)).astype(float)
    scores /= scores.sum(axis=-1, keepdims=True)
    predicted = np.eye(classes)[scores.argmax(axis=-1)]
    tallies = ClassTallies(predicted.mean(axis=2), (predicted * scores).mean(axis=2), scores.mean(axis=2))
    known = (
        Attribute("kind", 4, rng.integers(-1, 4, size).astype(np.int32)),
        Attribute("amount", None, np.where(rng.random(size) < 0.1, np.nan, rng.normal(size=size))),
        Attribute("place", 100_000, rng.integers(0, 100_000, size).astype(np.int32)),
    )
    known += tuple(Attribute(f"x{place}", None, rng.normal(size=size)) for place in range(3, attributes))
    values = rng.integers(0, len(value_of), size)
    real = scores[np.arange(size), values, 0]
    labels = (real.cumsum(axis=1)[:, :-1] < rng.random((size, 1))).sum(axis=1)
    prior, confusion = rng.dirichlet(np.ones(len(value_of))), rng.dirichlet(np.ones(classes), classes)
    records = KnownRecords(known[:attributes], labels, classes, value_of, tallies, one_candidate(real))
    return Scene(records, AuxiliaryKnowledge(seed, "forest", prior, confusion), value_of[values]), scores


def fit_attack(attack, records, rows, auxiliary, truth, **options):
    """Fit an attack, on the attack set that the records' answers give."""
    if records.tallies is not None:
        records = replace(records, inferred=cases(records)[1])
    return TrainingSet(records, rows, auxiliary, truth).fit(attack, **options)
