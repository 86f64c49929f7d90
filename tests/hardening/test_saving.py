"""A new model is saved in the format of the original, and is called as that was."""

import gzip
import importlib
import pickle
import subprocess
import sys

import catboost
import joblib
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import skops.io
import xgboost
from skl2onnx import to_onnx
from sklearn import tree

from attrisk.core.locations import Location
from attrisk.models.kinds import adapt, load_file, save_like
from attrisk.models.recipe import TrainingData
from attrisk.models.sources import ModelFile
from tests.hardening.support import CAT, CODES, INPUTS, NOISE, PEOPLE, booster, light_booster
from tests.models.helpers import save_with_mlflow
from tests.support import fit_pipeline

LOAD_WITHOUT_ATTRISK = """
import gzip, pickle, sys
sys.modules["attrisk"] = None
import catboost, joblib, lightgbm, pandas, skops.io, xgboost
records = pandas.read_csv("records.csv")
classifier = xgboost.XGBClassifier()
classifier.load_model("model.json")
answers = {
    "model.pkl": pickle.load(open("model.pkl", "rb")).predict_proba(records)[:, 1],
    "model.pkl.gz": pickle.load(gzip.open("model.pkl.gz")).predict_proba(records)[:, 1],
    "model.joblib": joblib.load("model.joblib").predict_proba(records)[:, 1],
    "model.skops": skops.io.load("model.skops", ["sklearn.tree._tree.Tree"]).predict_proba(records)[:, 1],
    "model.json": classifier.predict_proba(records)[:, 1],
    "model.ubj": xgboost.Booster(model_file="model.ubj").predict(xgboost.DMatrix(records.to_numpy())),
    "model.txt": lightgbm.Booster(model_file="model.txt").predict(records),
    "model.cbm": catboost.CatBoostClassifier().load_model("model.cbm").predict_proba(records)[:, 1],
}
pandas.DataFrame(answers).to_csv("answers.csv")
"""


def test_a_new_model_is_saved_as_the_original_was_and_predicts_without_attrisk(tmp_path):
    old, grown = tmp_path / "old", tree.DecisionTreeClassifier().fit(NOISE, PEOPLE.ill)
    old.mkdir()
    (old / "m.pkl").write_bytes(pickle.dumps(grown))
    (old / "m.pkl.gz").write_bytes(gzip.compress(pickle.dumps(grown)))
    joblib.dump(grown, old / "m.joblib", compress=3)
    skops.io.dump(grown, old / "m.skops")
    xgboost.XGBClassifier(n_estimators=20, n_jobs=1).fit(NOISE, PEOPLE.ill).save_model(old / "m.json")
    booster(NOISE.to_numpy()).save_model(old / "m.ubj")
    light_booster().save_model(old / "m.txt")
    catboost.CatBoostClassifier(**CAT).fit(NOISE, PEOPLE.ill).save_model(str(old / "m.cbm"))
    expected = {}
    for path in old.iterdir():
        file = ModelFile(Location.of(path), is_trusted=True)
        adapter = load_file(file)
        frame = NOISE.set_axis([feature.name for feature in adapter.features], axis=1)
        recipe = adapter.recipe().for_release()
        model = recipe.with_settings(recipe.ladder(300)[1]).fit(TrainingData(frame, PEOPLE.ill.to_numpy()), 0)
        saved = save_like(model, file)
        (tmp_path / saved.name).write_bytes(saved.files[saved.name])
        expected[saved.name] = np.reshape(adapt(model).predict(frame).probabilities, (300, -1))[:, -1]
    NOISE.to_csv(tmp_path / "records.csv", index=False)
    subprocess.run([sys.executable, "-I", "-c", LOAD_WITHOUT_ATTRISK], cwd=tmp_path, check=True)
    answers = pd.read_csv(tmp_path / "answers.csv")
    for name, own in expected.items():
        np.testing.assert_allclose(answers[name], own, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("is_one_tensor", [True, False])
def test_an_onnx_file_is_replaced_by_one_that_is_called_the_same_way(is_one_tensor, tmp_path):
    records = CODES.to_numpy(np.float32) if is_one_tensor else INPUTS.astype({"age": "f4", "weight": "f4"})
    rest = np.delete(records, 1, axis=1) if is_one_tensor else records.drop(columns="smoker")

    def fitted(given):
        grown = tree.DecisionTreeClassifier(max_depth=3)
        return (
            grown.fit(given, PEOPLE.ill)
            if is_one_tensor
            else fit_pipeline(grown, given.assign(ill=PEOPLE.ill), "ill")
        )

    (tmp_path / "m.onnx").write_bytes(
        to_onnx(fitted(records), records[:1], options={"zipmap": False}).SerializeToString()
    )
    saved = save_like(model := fitted(rest), ModelFile(Location.of(tmp_path / "m.onnx")), ["smoker"])
    fed = {"X": rest} if is_one_tensor else {name: rest[[name]].to_numpy() for name in rest}
    (scores,) = onnxruntime.InferenceSession(saved.files["model.onnx"]).run(["probabilities"], fed)
    np.testing.assert_allclose(scores, model.predict_proba(rest), atol=1e-6)


@pytest.mark.filterwarnings("ignore:::mlflow")
@pytest.mark.parametrize("flavour", ["sklearn", "xgboost"])
def test_an_mlflow_folder_gets_the_new_model_and_signature_and_loses_its_examples(flavour, tmp_path):
    learner = tree.DecisionTreeClassifier if flavour == "sklearn" else xgboost.XGBClassifier
    options = {"serialization_format": "cloudpickle"} if flavour == "sklearn" else {}
    old = save_with_mlflow(
        flavour, learner().fit(NOISE, PEOPLE.ill), tmp_path, input_example=NOISE[:3], **options
    )
    model = learner(max_depth=2).fit(rest := NOISE.drop(columns="x0"), PEOPLE.ill)
    saved = save_like(model, ModelFile(Location.of(old), is_trusted=True), ["x0"])
    (tmp_path / saved.name).mkdir()
    for name, content in saved.files.items():
        assert str(NOISE.x1[0]).encode() not in content
        (tmp_path / name).write_bytes(content)
    served = importlib.import_module("mlflow.pyfunc").load_model(str(tmp_path / saved.name))
    np.testing.assert_array_equal(served.predict(rest), model.predict(rest))
