"""The best guess from the label alone, which needs no model."""

import numpy as np

from attrisk.arrays import Ints
from attrisk.scoring.metrics import mcc_of_margins


def label_rule(population: Ints) -> Ints:
    """The confusion matrix of the rule from label to value with the highest MCC, given (label, value) counts.

    From the rule with the highest covariance, it changes one label's guess at a time while that helps.
    """
    counts = population[population.any(axis=1)].astype(float)
    sizes, truth = counts.sum(axis=1), counts.sum(axis=0)
    one_hot = np.eye(len(truth))
    rule = (counts * truth.sum() - np.outer(sizes, truth)).argmax(axis=1)
    improving = len(counts) > 1
    while improving:
        improving = False
        right, guessed = counts[np.arange(len(rule)), rule].sum(), sizes @ one_hot[rule]
        for label, old in enumerate(rule):
            rights = right - counts[label, old] + counts[label]
            guesses = guessed + sizes[label] * (one_hot - one_hot[old])
            scores = mcc_of_margins(rights, truth, guesses)
            if scores.max() > scores[old] + 1e-12:
                new = rule[label] = scores.argmax()
                right, guessed, improving = rights[new], guesses[new], True
    return np.asarray(counts.T @ one_hot[rule], np.int64)
