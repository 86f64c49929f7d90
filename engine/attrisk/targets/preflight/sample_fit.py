"""A model's answers on a sample of its training split, set against the true labels."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from attrisk.arrays import Floats
from attrisk.targets.diagnostics import Diagnostics

CLEAR_LEAD = 3.0
"""The lead, in standard errors, from which one feed counts as better than another."""

FEED_ADVICE = "Give the columns in the order and form of training, or a Pipeline that scales and encodes."


@dataclass(frozen=True)
class SampleFit(ABC):
    """What the checks ask of either task. Both tables are of (record, score)."""

    scores: Floats
    true_scores: Floats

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
    def check(self, diagnostics: Diagnostics, doubt: Callable[[str], None]) -> None:
        """Refuse answers that no rightly fed model gives, and `doubt` or warn of odd ones."""

    @abstractmethod
    def describe_noise(self, again: Floats) -> str:
        """Say how far other scores for the same records lie from these."""

    def correlation(self, scores: Floats) -> float:
        """Correlate some scores for these records with their true labels."""
        spread, truth = (table - table.mean(axis=0) for table in (scores, self.true_scores))
        scale = np.linalg.norm(spread) * np.linalg.norm(truth)
        return float((spread * truth).sum() / scale) if scale > 1e-9 else 0.0


def lead_of(scores: Floats, rival: Floats, true_scores: Floats) -> float:
    """Measure by how many standard errors some records' scores fit their labels better than a rival's.

    That goes by the squared error, which for a classifier is the Brier score. A regressor may lie to one side
    by design, and a wrong feed may then bring it nearer. So the order of its answers overrules that.
    """
    tables = scores, rival, true_scores
    lead = _lead_by_squares(*tables)
    if true_scores.shape[1] > 1:
        return lead
    by_order = _lead_by_squares(*(ranks(one[:, 0])[:, None] for one in tables))
    return by_order if lead * by_order < 0 else lead


def ranks(numbers: Floats) -> Floats:
    return np.asarray(pd.Series(numbers).rank())


def _lead_by_squares(scores: Floats, rival: Floats, truth: Floats) -> float:
    gains = np.square(rival - truth).sum(axis=1) - np.square(scores - truth).sum(axis=1)
    return float(gains.sum() / max(np.linalg.norm(gains), 1e-12))
