"""The best guess from the label alone, which needs no model."""

import numpy as np

from attrisk.arrays import Floats, Ints
from attrisk.scoring.metrics import mcc_of_margins

_MOST_RULES_TRIED = 4_096


def label_rule(population: Ints) -> Ints:
    """The confusion matrix of the rule from label to value with the highest MCC, given (label, value)."""
    counts = population[population.any(axis=1)].astype(float)
    classes, values = counts.shape
    if not classes:
        return np.zeros((values, values), np.int64)
    rule = _best_of_all(counts) if values**classes <= _MOST_RULES_TRIED else _climbed(counts)
    return np.asarray(counts.T @ np.eye(values)[rule], np.int64)


def _best_of_all(counts: Floats) -> Ints:
    classes, values = counts.shape
    rules = np.indices((values,) * classes).reshape(classes, -1).T
    right = counts[np.arange(classes), rules].sum(axis=1)
    guessed = counts.sum(axis=1) @ np.eye(values)[rules]
    return np.asarray(rules[mcc_of_margins(right, counts.sum(axis=0), guessed).argmax()])


def _climbed(counts: Floats) -> Ints:
    """From the rule with the highest covariance, change one label's guess at a time while that helps."""
    sizes, truth = counts.sum(axis=1), counts.sum(axis=0)
    one_hot = np.eye(len(truth))
    rule = (counts * truth.sum() - np.outer(sizes, truth)).argmax(axis=1)
    right, guessed = counts[np.arange(len(rule)), rule].sum(), sizes @ one_hot[rule]
    improving = True
    while improving:
        improving = False
        for label, old in enumerate(rule):
            rights = right - counts[label, old] + counts[label]
            guesses = guessed + sizes[label] * (one_hot - one_hot[old])
            scores = mcc_of_margins(rights, truth, guesses)
            if scores.max() > scores[old] + 1e-12:
                new = rule[label] = scores.argmax()
                right, guessed, improving = rights[new], guesses[new], True
    return np.asarray(rule)
