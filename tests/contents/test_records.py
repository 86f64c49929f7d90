"""Whole records inside models, against counts made from the libraries' own attributes."""

import threading
from base64 import b64encode

import numpy as np
import pandas as pd
import pytest
import skl2onnx
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA, KernelPCA
from sklearn.ensemble import BaggingClassifier, GradientBoostingClassifier, RandomForestClassifier
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.impute import KNNImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import Isomap
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.semi_supervised import LabelSpreading
from sklearn.svm import SVC

from attrisk.contents.reading import contents_of
from tests.contents.support import inputs, people, records_in
from tests.models.helpers import wrap

pytestmark = pytest.mark.filterwarnings("ignore")

N = 200
X, Y = inputs(people(N)), people(N).y


@pytest.mark.parametrize(
    ("steps", "part", "count"),
    [
        ([KNeighborsClassifier()], "KNeighborsClassifier", N),
        ([StandardScaler(), PCA(3), KNeighborsClassifier()], "KNeighborsClassifier", N),
        (
            [
                FunctionTransformer(lambda x: np.tanh(np.asarray(x)).cumsum(axis=1)),
                KNeighborsClassifier(),
            ],
            "KNeighborsClassifier",
            N,
        ),
        ([GridSearchCV(KNeighborsClassifier(), {"p": [1]}, cv=2)], "KNeighborsClassifier", N),
        (
            [CalibratedClassifierCV(make_pipeline(StandardScaler(), KNeighborsClassifier()), cv=3)],
            "KNeighborsClassifier",
            N,
        ),
        (
            [BaggingClassifier(KNeighborsClassifier(), 30, n_jobs=2, random_state=0)],
            "KNeighborsClassifier",
            N,
        ),
        ([GaussianProcessClassifier(optimizer=None)], "GaussianProcessClassifier", N),
        ([LabelSpreading()], "LabelSpreading", N),
        ([KNNImputer(), GaussianNB()], "KNNImputer", N),
        ([KernelPCA(2), GaussianNB()], "KernelPCA", N),
        ([Isomap(), GaussianNB()], "Isomap", N),
        ([Nystroem(n_components=9), PCA(2), GaussianNB()], "Nystroem", 9),
        ([RandomForestClassifier(30, oob_score=True, random_state=0)], "RandomForestClassifier", N),
    ],
)
def test_whole_records_are_counted_once(steps, part, count):
    assert records_in(make_pipeline(*steps).fit(X, Y), X, Y) == {part: count}


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_support_vectors_are_added_over_an_ensemble(form):
    model = make_pipeline(FunctionTransformer(lambda x: form(np.asarray(x))), OneVsRestClassifier(SVC()))
    members = model.fit(X, Y + X.s)[-1].estimators_
    assert records_in(model, X) == {"SVC": len({row for one in members for row in one.support_})}


@pytest.mark.parametrize("last", [SVC(), KNeighborsClassifier()], ids=lambda one: type(one).__name__)
def test_onnx_behind_a_scaler(last):
    far = (X + 2_000).to_numpy(np.float32)
    graph = skl2onnx.to_onnx(make_pipeline(StandardScaler(), last).fit(far, Y), far[:1])
    assert list(records_in(graph, far).values()) == [len(getattr(last, "support_", X))]


FORMS = {
    "a frame with other columns, in another order": lambda few: few[["c", "a", "b"]].assign(note="x"),
    "an array with a constant": lambda few: np.c_[np.ones(len(few)), few],
    "turned round": lambda few: few.to_numpy().T,
    "in single precision": lambda few: few.to_numpy(np.float32),
    "lists": lambda few: few.to_numpy().tolist(),
    "dicts": lambda few: few.to_dict("records"),
    "columns": lambda few: few.to_dict("list"),
    "a record array": lambda few: few.to_records(index=False),
    "dicts by column": lambda few: few.to_dict(),
    "series": lambda few: dict(few.items()),
    "nested dicts": lambda few: [{"id": at, "row": row} for at, row in enumerate(few.to_dict("records"))],
    "JSON": lambda few: few.to_json(double_precision=15),
    "a text with decimal commas": lambda few: few.to_csv(sep=";", decimal=","),
    "HTML": lambda few: few.to_html(float_format=str),
    "end to end": lambda few: few.to_numpy().ravel(),
    "a closure": lambda few: lambda: few,
}


@pytest.mark.parametrize("form", FORMS)
def test_a_few_records_are_found_in_any_form_on_any_object(form):
    model = LogisticRegression().fit(X, Y)
    model.examples_ = {"kept": FORMS[form](X[50:57])}
    assert records_in(model, X) == {"LogisticRegression": 7}
    model.examples_ = {"kept": FORMS[form](inputs(people(7, seed=1)))}
    assert records_in(model, X) == {}


def test_something_of_each_record_is_matched_only_in_the_tables_order():
    model = LogisticRegression().fit(X, Y)
    model.residuals_ = Y.to_numpy() - model.predict_proba(X)[:, 1]
    assert records_in(model, X, Y) == {"LogisticRegression": N}
    model.residuals_ = np.sort(model.residuals_)[np.random.default_rng(0).permutation(N)]
    assert records_in(model, X, Y) == {"LogisticRegression": None}


@pytest.mark.parametrize("seed", range(5))
def test_strangers_rows_that_equal_members_by_chance_are_not_matched(seed):
    random = np.random.default_rng(seed)
    members, strangers = (pd.DataFrame(random.integers(3, size=(count, 6))) for count in (600, 500))
    assert records_in(KNeighborsClassifier().fit(strangers, strangers[0] > 0), members) == {}
    assert records_in(KNeighborsClassifier().fit(members[:500], members[0][:500] > 0), members) != {}


@pytest.mark.parametrize(
    "model",
    [
        MLPClassifier((N, 4), max_iter=N, tol=0),
        GradientBoostingClassifier(n_estimators=N),
        make_pipeline(StandardScaler(), PCA(4), GaussianNB()),
    ],
    ids=["network", "boosting", "projection"],
)
def test_a_size_that_a_setting_explains_is_no_row_for_each_record(model):
    assert records_in(model.fit(X, Y), X, Y) == {}


@pytest.mark.parametrize(
    "held",
    [bytes(range(256)), b64encode(bytes(range(256))).decode(), threading.Lock()],
    ids=["bytes", "base64", "no pickle"],
)
def test_what_cannot_be_read_is_named(held):
    model = LogisticRegression().fit(X, Y)
    model.extra_ = held
    ((place, _),) = contents_of(wrap(model).released).unread
    assert (place.part, place.attribute) == ("LogisticRegression", "extra_")


@pytest.mark.parametrize("seed", range(5))
def test_a_text_of_strangers_round_numbers_holds_nobody(seed):
    members, strangers = (people(1_000, 2 * seed + one).round(1) for one in range(2))
    model = LogisticRegression().fit(inputs(members), members.y)
    model.log_, model.steps_ = strangers.to_csv(), np.arange(-40, 40) / 10
    assert records_in(model, inputs(members)) == {}
    model.log_ = members[:300].to_csv()
    assert records_in(model, inputs(members))["LogisticRegression"] >= 290
