"""A wrapper that moves the thresholds of several classes. scikit-learn has one only for two.

The class is printed for users to paste, and saved inside their model's file. So it uses nothing of attrisk's.
"""

from collections.abc import Sequence
from typing import Any

from sklearn.base import BaseEstimator, ClassifierMixin


class MovedThresholds(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Answers with the class whose probability is highest, as a multiple of its threshold."""

    def __init__(self, estimator: Any, thresholds: Sequence[float]) -> None:
        self.estimator, self.thresholds = estimator, thresholds

    def fit(self, X: Any, y: Any, **params: Any) -> Any:
        self.estimator_ = self.estimator.fit(X, y, **params)
        return self

    @property
    def classes_(self) -> Any:
        return self.estimator.classes_

    def predict_proba(self, X: Any) -> Any:
        return self.estimator.predict_proba(X)

    def predict(self, X: Any) -> Any:
        return self.classes_[(self.predict_proba(X) / self.thresholds).argmax(axis=1)]
