"""Records and small leaves inside models, against counts made from the libraries' own answers."""

import sys
from types import SimpleNamespace

import catboost
import lightgbm
import numpy as np
import onnxruntime
import pytest
import skl2onnx
import xgboost
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA, KernelPCA
from sklearn.ensemble import (
    BaggingClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.impute import KNNImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.manifold import Isomap
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import LabelSpreading
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from attrisk.models.adapter import FEW_RECORDS
from attrisk.models.kinds import adapt
from attrisk.models.stored_records import records_in
from tests.models.helpers import QUIET_CATBOOST, forget_modules

pytestmark = pytest.mark.filterwarnings("ignore")

N = 120
X, Y = make_classification(N, 6, n_informative=4, n_classes=3, flip_y=0.2, random_state=0)


def found(model):
    return [(one.part, one.kind, one.count) for one in records_in(adapt(model))]


def small_leaves(leaves):
    """`leaves` is of (record, tree): where each training record ends."""
    trees = np.reshape(leaves, (len(leaves), -1)).T
    count = sum(int((np.unique(tree, return_counts=True)[1] < FEW_RECORDS).sum()) for tree in trees)
    assert count
    return count


@pytest.mark.parametrize(
    ("steps", "part", "count"),
    [
        ([KNeighborsClassifier()], "KNeighborsClassifier", N),
        ([GridSearchCV(KNeighborsClassifier(), {"p": [1]}, cv=2)], "KNeighborsClassifier", N),
        ([CalibratedClassifierCV(KNeighborsClassifier(), cv=3)], "KNeighborsClassifier", N),
        ([BaggingClassifier(KNeighborsClassifier(), 3)], "BaggingClassifier", N),
        ([GaussianProcessClassifier(optimizer=None)], "GaussianProcessClassifier", N),
        ([LabelSpreading()], "LabelSpreading", N),
        ([KNNImputer(), GaussianNB()], "KNNImputer", N),
        ([KernelPCA(2), GaussianNB()], "KernelPCA", N),
        ([Isomap(), GaussianNB()], "Isomap", N),
        ([Nystroem(n_components=9), PCA(2), GaussianNB()], "Nystroem", 9),
    ],
)
def test_whole_records_are_counted_once(steps, part, count):
    assert found(make_pipeline(*steps).fit(X, Y)) == [(part, "records", count)]


def test_records_that_each_fold_scales_otherwise_are_not_counted_again():
    model = CalibratedClassifierCV(make_pipeline(StandardScaler(), KNeighborsClassifier()), cv=3).fit(X, Y)
    assert found(model) == [("KNeighborsClassifier", "records", N * 2 // 3)]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_support_vectors_are_added_over_an_ensemble(form):
    model = OneVsRestClassifier(SVC()).fit(form(X), Y)
    assert found(model) == [
        ("SVC", "records", len({row for one in model.estimators_ for row in one.support_}))
    ]


def test_onnx():
    inputs = X.astype(np.float32)
    machine, neighbours = SVC().fit(inputs, Y % 2), KNeighborsClassifier().fit(inputs, Y)
    assert found(skl2onnx.to_onnx(machine, inputs[:1])) == [
        ("SVMClassifier", "records", len(machine.support_))
    ]
    assert found(skl2onnx.to_onnx(neighbours, inputs[:1])) == [("nearest neighbours", "records", N)]


def test_the_owner_of_a_method_is_searched():
    assert found(KNeighborsClassifier().fit(X, Y).predict) == [("KNeighborsClassifier", "records", N)]


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(),
        RandomForestClassifier(4, bootstrap=False),
        GradientBoostingClassifier(n_estimators=3),
    ],
    ids=lambda model: type(model).__name__,
)
def test_small_leaves_of_scikit_learn(model):
    assert found(model.fit(X, Y)) == [(type(model).__name__, "small-leaves", small_leaves(model.apply(X)))]


def test_small_leaves_of_histogram_boosting():
    model = HistGradientBoostingClassifier(max_iter=1, min_samples_leaf=1, max_depth=1)
    labels = X[:, 0] > np.sort(X[:, 0])[-4]
    assert found(model.fit(X, labels)) == [("HistGradientBoostingClassifier", "small-leaves", 1)]


def test_small_leaves_of_lightgbm():
    model = lightgbm.LGBMClassifier(n_estimators=12, min_child_samples=2, verbose=-1, n_jobs=1).fit(X, Y)
    count = small_leaves(model.predict(X, pred_leaf=True))
    assert found(model) == [("LGBMClassifier", "small-leaves", count)]
    assert found(model.booster_) == [("Booster", "small-leaves", count)]


@pytest.mark.parametrize("policy", ["SymmetricTree", "Depthwise"])
def test_small_leaves_of_catboost(policy):
    model = catboost.CatBoostClassifier(**QUIET_CATBOOST, grow_policy=policy).fit(X, Y)
    assert found(model) == [("CatBoostClassifier", "small-leaves", small_leaves(model.calc_leaf_indexes(X)))]
    model = catboost.CatBoostClassifier(**QUIET_CATBOOST, class_weights=[0.2, 0.3]).fit(X, Y % 2)
    assert 0 < found(model)[0][2] <= small_leaves(model.calc_leaf_indexes(X))


@pytest.mark.parametrize("labels", [Y, Y % 2], ids=["three classes", "two classes"])
@pytest.mark.parametrize(
    "options",
    [{}, {"tree_method": "exact", "gamma": 1.5}, {"reg_lambda": 3}],
    ids=["hist", "pruned", "lambda"],
)
def test_small_leaves_in_the_first_round_of_xgboost(labels, options):
    model = xgboost.XGBClassifier(n_estimators=3, min_child_weight=0, n_jobs=1, **options).fit(X, labels)
    count = small_leaves(model.apply(X, iteration_range=(0, 1)))
    assert found(model) == [("XGBClassifier", "small-leaves", count)]
    assert found(xgboost.Booster(model_file=model.get_booster().save_raw())) == [
        ("Booster", "small-leaves", count)
    ]


@pytest.mark.parametrize(
    "model",
    [
        xgboost.XGBClassifier(n_estimators=2, min_child_weight=0),
        catboost.CatBoostClassifier(**QUIET_CATBOOST),
    ],
)
def test_weights_are_not_taken_for_counts(model):
    assert found(model.fit(X, Y, sample_weight=np.linspace(0.01, 0.1, N))) == []


def test_a_function_may_hold_a_part_of_a_library_that_is_only_partly_installed(monkeypatch):
    grown = DecisionTreeClassifier().fit(X, Y)
    graph = skl2onnx.to_onnx(grown, np.asarray(X[:1], np.float32)).SerializeToString()
    owner = SimpleNamespace(predict=grown.predict, session=onnxruntime.InferenceSession(graph), tree=grown)
    forget_modules(monkeypatch, "attrisk.models.onnx")
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert found(owner) == found(grown) != []


def test_a_model_that_stores_nothing():
    members = {
        "forest": RandomForestClassifier(3, min_samples_leaf=FEW_RECORDS),
        "linear": xgboost.XGBClassifier(n_estimators=2, booster="gblinear"),
        "stumps": catboost.CatBoostClassifier(**QUIET_CATBOOST | {"depth": 1, "border_count": 1}),
    }
    assert (
        found(make_pipeline(PCA(2), VotingClassifier(list(members.items()), voting="soft")).fit(X, Y)) == []
    )
