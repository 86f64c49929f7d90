"""The table of libraries whose trees can be read."""

import contextlib
from collections.abc import Sequence
from typing import Any

from attrisk.queries.branches import HoldsCategories, estimator_of
from attrisk.queries.encoder import Domain, Encoder
from attrisk.queries.grid import Axis
from attrisk.queries.owners import NoShortcut
from attrisk.queries.trees.from_lightgbm import LIGHTGBM
from attrisk.queries.trees.from_sklearn import SKLEARN
from attrisk.queries.trees.from_xgboost import XGBOOST
from attrisk.queries.trees.trees import Library, Trees
from attrisk.targets.target import Target

LIBRARIES = (SKLEARN, XGBOOST, LIGHTGBM)


def library_of(estimator: Any) -> Library | None:
    return next((library for library in LIBRARIES if library.has(estimator)), None)


def has_trees(target: Target) -> bool:
    return target.native is not None and library_of(estimator_of(target)) is not None


def read_trees(target: Target, domain: Domain, axes: Sequence[Axis]) -> tuple[Trees, Encoder]:
    """A target's trees, and an encoder of the features as those trees compare them."""
    estimator = estimator_of(target)
    library = library_of(estimator)
    if library is None:
        raise NoShortcut("it is not made of trees")
    trees, intake, recoding = library.read(estimator), library.intake(estimator), library.recoding(estimator)
    if recoding is None or recoding.order is None:
        with contextlib.suppress(HoldsCategories):
            return trees, Encoder(target, domain, axes, intake)
    return trees, Encoder(target, domain, axes, intake, recoding)
