"""A model is audited with the trees, labels and weights with which it really answers."""

import catboost
import lightgbm
import numpy as np
import onnx
import pandas as pd
import pytest
import xgboost
from fairlearn.postprocessing import ThresholdOptimizer
from fairlearn.reductions import DemographicParity, GridSearch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from attrisk.core.errors import InputError
from attrisk.models.loading import model_file_digest
from attrisk.spec.model import ModelSpec
from tests.models.brute_force import assert_equals_brute_force, audit, patients
from tests.models.helpers import QUIET_CATBOOST, Checked, load, save_with_mlflow

FRAME = pd.get_dummies(patients(), drop_first=True, dtype=int).rename(columns={"ill_yes": "ill"})
X, Y = FRAME.drop(columns="y"), FRAME["y"]


def checked(model, frame=FRAME):
    return Checked(model, frame, label="y", secret="ill")


def test_an_early_stopped_booster_answers_with_the_trees_that_are_served(tmp_path):
    model = xgboost.XGBClassifier(n_estimators=60, learning_rate=1, early_stopping_rounds=20)
    model.fit(X[:400], Y[:400], eval_set=[(X[400:], Y[400:])], verbose=False)
    best, every = model.predict_proba(X)[:, 1], model.get_booster().inplace_predict(X)
    assert np.abs(best - every).max() > 0.05
    model.get_booster().save_model(tmp_path / "m.json")
    for loaded, expected, says in (
        (load(tmp_path / "m.json"), best, True),
        (load(tmp_path / "m.json", trees="best"), best, False),
        (load(tmp_path / "m.json", trees="all"), every, False),
        (load(save_with_mlflow("xgboost", model.get_booster(), tmp_path / "booster")), every, False),
        (load(save_with_mlflow("xgboost", model, tmp_path / "classifier")), best, False),
    ):
        bound = checked(loaded)
        np.testing.assert_allclose(bound.probabilities[:, 1], expected, atol=1e-6)
        assert ("`trees: all`" in bound.warnings) == says


class Cautious:
    def __init__(self):
        self.model = LogisticRegression().fit(X, Y)

    def predict_proba(self, inputs):
        return self.model.predict_proba(inputs)

    def predict(self, inputs):
        return (self.predict_proba(inputs)[:, 1] > 0.7).astype(int)


def in_a_pipeline():
    model = make_pipeline(StandardScaler(), catboost.CatBoostClassifier(**QUIET_CATBOOST)).fit(X, Y)
    model[-1].set_probability_threshold(0.7)
    return model


@pytest.mark.parametrize("make", [Cautious, in_a_pipeline])
def test_the_label_is_the_models_own_and_not_the_likeliest_class(make):
    model = make()
    assert (model.predict(X) != model.predict_proba(X).argmax(axis=1)).any()
    assert checked(model).labels == list(map(str, model.predict(X)))


def test_one_against_all_scores_are_normalised():
    frame = FRAME.assign(y=Y + (X["age"] > 60))
    model = lightgbm.LGBMClassifier(objective="multiclassova", n_estimators=10, verbose=-1).fit(X, frame["y"])
    scores = model.predict_proba(X)
    np.testing.assert_allclose(
        checked(model, frame).probabilities, scores / scores.sum(axis=1, keepdims=True)
    )


def test_fitted_models_that_do_not_name_their_classes():
    search = GridSearch(LogisticRegression(), DemographicParity(), grid_size=2)
    search.fit(X, Y, sensitive_features=X["ward_north"])
    assert_equals_brute_force(audit(search, FRAME), search.predict_proba, FRAME)
    needs_more = ThresholdOptimizer(estimator=LogisticRegression()).fit(X, Y, sensitive_features=X["ill"])
    with pytest.raises(InputError, match=r"'sensitive_features'.*Give a function"):
        audit(needs_more, FRAME)


def test_weights_beside_an_onnx_file_are_in_its_digest(tmp_path):
    def saved(weight):
        value = onnx.helper.make_tensor_value_info
        graph = onnx.helper.make_graph(
            [onnx.helper.make_node("MatMul", ["x", "w"], ["z"])],
            "linear",
            [value("x", onnx.TensorProto.FLOAT, [None, 5])],
            [value("z", onnx.TensorProto.FLOAT, [None, 1])],
            [onnx.numpy_helper.from_array(np.full((5, 1), weight, np.float32), "w")],
        )
        (tmp_path / "weights").unlink(missing_ok=True)
        onnx.save(
            onnx.helper.make_model(graph),
            tmp_path / "m.onnx",
            save_as_external_data=True,
            location="weights",
            size_threshold=0,
        )
        return (tmp_path / "m.onnx").read_bytes(), model_file_digest(ModelSpec(path=str(tmp_path / "m.onnx")))

    first, second, again = saved(1), saved(2), saved(1)
    assert first == again
    assert (first[0] == second[0], first[1] == second[1]) == (True, False)
