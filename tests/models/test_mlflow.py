"""MLflow folders, as MLflow itself saves them."""

import os
import sys

import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from attrisk.core.errors import InputError
from tests.analyses.membership.populations import Population, audit
from tests.models.conformance import INPUTS, LABEL, check_conformance, people
from tests.models.helpers import Checked, as_categories, load, save_with_mlflow, wrap
from tests.support import fit_pipeline

FRAME = people()
X, Y = FRAME[INPUTS], FRAME[LABEL]
TREE = fit_pipeline("tree", FRAME, LABEL)

pytestmark = pytest.mark.filterwarnings("ignore:::mlflow", "ignore:(?s).*type hints")


@pytest.mark.parametrize("serialization", ["cloudpickle", "pickle"])
def test_the_scikit_learn_flavour_gives_probabilities_and_needs_trust(tmp_path, monkeypatch, serialization):
    folder = save_with_mlflow("sklearn", TREE, tmp_path, serialization_format=serialization)
    monkeypatch.setitem(sys.modules, "mlflow", None)  # the folder is read without it
    with pytest.raises(InputError, match="trust_pickle"):
        load(folder, trust=False)
    check_conformance(load(folder / "MLmodel"), FRAME, TREE.predict(X), TREE.predict_proba(X))


def test_a_loaded_pyfunc_gives_the_probabilities_of_the_model_inside(tmp_path):
    folder = save_with_mlflow("sklearn", TREE, tmp_path, serialization_format="pickle")
    live = sys.modules["mlflow"].pyfunc.load_model(str(folder))
    check_conformance(wrap(live), FRAME, TREE.predict(X), TREE.predict_proba(X))


def test_a_booster_flavour_holds_no_code_and_needs_no_trust(tmp_path):
    inputs = as_categories(FRAME)
    model = lightgbm.LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1).fit(inputs, Y)
    loaded = load(
        save_with_mlflow("lightgbm", model.booster_, tmp_path), trust=False, classes=["high", "low"]
    )
    check_conformance(loaded, FRAME, model.predict(inputs), model.predict_proba(inputs))


def test_the_signature_names_the_columns_of_a_model_trained_on_an_array(tmp_path):
    frame = FRAME.drop(columns="job").assign(
        marital=(X["marital"] == "Married") * 1.0, **{LABEL: (Y == "low") * 1}
    )
    inputs = frame.drop(columns=LABEL).astype(float)
    model = xgboost.XGBClassifier(n_estimators=10).fit(inputs.to_numpy(), frame[LABEL])
    loaded = load(save_with_mlflow("xgboost", model, tmp_path, signed=inputs), trust=False)
    check_conformance(loaded, frame, model.predict(inputs.to_numpy()), model.predict_proba(inputs.to_numpy()))


def test_membership_reads_the_margins_of_a_model_under_a_signature(tmp_path):
    population = Population()
    train, holdout = population.draw(300), population.draw(300)
    inputs = train.drop(columns=["person", "y"]).astype(float)
    model = SVC(C=10).fit(inputs.to_numpy(), train.y)
    folder = save_with_mlflow("sklearn", model, tmp_path, signed=inputs, serialization_format="pickle")
    saved, live = (audit(one, train, holdout, trust_pickle=True).membership[0] for one in (folder, model))
    assert "decision_function" in " ".join(saved.notes)
    assert saved.attacks == live.attacks


def test_any_other_flavour_runs_through_mlflow_with_its_signatures_types(tmp_path, monkeypatch):
    model = fit_pipeline(LogisticRegression(), FRAME, LABEL)

    def predict(model_input):
        return model.predict(model_input)

    signed = X.astype({"age": "int32", "hours": "float32"})
    folder = save_with_mlflow("pyfunc", predict, tmp_path, signed=signed)
    with pytest.raises(InputError, match="trust_pickle"):
        load(folder, trust=False)
    check_conformance(load(folder), FRAME, model.predict(signed), None)
    with pytest.raises(InputError, match="cannot take a missing value in 'age'"):
        Checked(load(folder), FRAME, people(50, 1).assign(age=[*[30] * 49, np.nan]))

    # With MLflow out of reach, nothing can be sent while its switch is off.
    monkeypatch.setitem(sys.modules, "mlflow.pyfunc", None)
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    monkeypatch.delenv("DO_NOT_TRACK", raising=False)
    with pytest.raises(InputError, match="pip install mlflow"):
        load(folder)
    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"


def test_a_description_that_points_outside_its_folder_is_refused(tmp_path):
    (tmp_path / "MLmodel").write_text("flavors: {sklearn: {pickled_model: ../other.pkl}}")
    with pytest.raises(InputError, match="points outside its folder"):
        load(tmp_path)
    (tmp_path / "MLmodel").write_text("flavors: [")
    with pytest.raises(InputError, match="cannot be read as a model in MLflow format"):
        load(tmp_path)
