"""A new model is saved in the format of the original, and is called as that was."""

import gzip
import importlib
import json
import pickle
import platform
import subprocess
import sys
from dataclasses import replace

import catboost
import joblib
import lightgbm
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import sklearn
import skops.io
import xgboost
import yaml
from scipy.special import expit
from skl2onnx import to_onnx
from sklearn import tree
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC, LinearSVC

import attrisk
from attrisk.core.errors import InputError
from attrisk.core.locations import Location
from attrisk.hardening import run
from attrisk.hardening.changes import Candidate, CoarserAnswers, coarsening_lines
from attrisk.hardening.pasting import after_running, threshold_lines
from attrisk.hardening.search import Search
from attrisk.models import saving
from attrisk.models.diagnostics import UntrustedError
from attrisk.models.kinds import MLFLOW, adapt, load_file
from attrisk.models.recipe import TrainingData, run_lines
from attrisk.models.saving import save_like
from attrisk.models.sources import ModelFile
from attrisk.models.thresholds import Thresholds
from tests.hardening.support import CAT, CODES, INPUTS, LIGHT, NOISE, PEOPLE, booster, light_booster
from tests.models.helpers import save_with_mlflow
from tests.support import fit_pipeline, status_of

pytestmark = pytest.mark.filterwarnings("ignore:::mlflow", "ignore:Attribute `prob")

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


def people(count, seed, classes=2):
    """The last class is rare, so a stricter model hardly ever predicts it."""
    random = np.random.default_rng(seed)
    inputs = pd.DataFrame(random.normal(size=(count, 4)).round(3), columns=list("abcd"))
    others = (random.random(count) < expit(2 * inputs.b)) * (classes > 2)
    return inputs.assign(y=np.where(random.random(count) < expit(1.2 * inputs.a - 2.3), classes - 1, others))


X = people(400, 0).drop(columns="y")
MATRIX = X.to_numpy(np.float32)
LABELS = {count: people(400, 0, count).y.to_numpy() for count in (2, 3)}
WORDS = np.array(["high", "low", "rare"])
THRESHOLDS = {2: Thresholds((0.83, 0.17)), 3: Thresholds((0.57, 0.35, 0.08))}
TREE = tree.DecisionTreeClassifier(max_depth=3, random_state=0)
SKOPS = {"serialization_format": "skops", "skops_trusted_types": ["sklearn.tree._tree.Tree"]}


def file_at(path, is_trusted=True):
    return ModelFile(Location.of(path), is_trusted)


def written(saved, folder):
    for name, content in saved.files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    return folder / saved.name


def moved(model, count):
    return after_running(threshold_lines(model, THRESHOLDS[count]), model)


def coarser(estimator, decimals=None, thresholds=None):
    lines = coarsening_lines(estimator, Candidate(answers=CoarserAnswers(decimals), thresholds=thresholds))
    return run_lines(lines, model=clone(estimator))["model"]


def in_place_of(graph, model, folder, dropped=()):
    onnx.save(graph, folder / "old.onnx")
    return save_like(model, file_at(folder / "old.onnx"), dropped).files["model.onnx"]


def outputs_of(content, records=MATRIX):
    session = onnxruntime.InferenceSession(content)
    return session.run(None, {session.get_inputs()[0].name: records})


@pytest.mark.parametrize("is_graph", [False, True], ids=["converted", "a trainer's graph"])
@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("is_text", [False, True])
@pytest.mark.parametrize("count", [2, 3])
def test_an_onnx_graphs_label_heeds_the_thresholds(count, is_text, zipmap, is_graph, tmp_path):
    model = clone(TREE).fit(MATRIX, WORDS[LABELS[count]] if is_text else 10 * LABELS[count])
    graph, scores = to_onnx(model, MATRIX[:1], options={"zipmap": zipmap}), model.predict_proba(MATRIX)
    content = in_place_of(graph, moved(graph if is_graph else model, count), tmp_path)
    onnx.checker.check_model(content, full_check=True)
    labels, given = outputs_of(content)
    np.testing.assert_array_equal(labels, model.classes_[THRESHOLDS[count].labels(scores)])
    assert (labels != model.predict(MATRIX)).any()
    np.testing.assert_allclose(pd.DataFrame(given), scores, atol=1e-6)
    assert onnx.load_from_string(content).graph.output == graph.graph.output


@pytest.mark.parametrize(
    "estimator",
    [SVC(), LinearSVC(), LogisticRegression(), MLPClassifier(4, solver="lbfgs", tol=0.01, random_state=0)],
    ids=lambda one: type(one).__name__,
)
def test_a_threshold_on_margins_or_on_a_networks_scores_is_converted_too(estimator, tmp_path):
    model = estimator.fit(MATRIX, X.b > 0.3 * X.index.to_series().mod(5))
    graph, wrapped = to_onnx(model, MATRIX[:1]), moved(model, 2)
    labels, _ = outputs_of(in_place_of(graph, wrapped, tmp_path))
    np.testing.assert_array_equal(labels, wrapped.predict(MATRIX))
    assert (labels != model.predict(MATRIX)).any()


@pytest.mark.parametrize("is_graph", [False, True], ids=["converted", "a trainer's graph"])
def test_an_onnx_graph_keeps_the_names_types_and_metadata_that_its_owner_chose(is_graph, tmp_path):
    model = clone(TREE).fit(MATRIX, LABELS[2])
    old = to_onnx(model, MATRIX[:1], options={"zipmap": False})
    old = onnx.compose.add_prefix(old, "own_")
    old.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    del old.graph.output[:]
    old.graph.initializer.append(onnx.numpy_helper.from_array(np.array(1), "second"))
    old.graph.node.append(onnx.helper.make_node("Gather", ["own_probabilities", "second"], ["label"], axis=1))
    old.graph.node.append(onnx.helper.make_node("Cast", ["own_label"], ["flag"], to=onnx.TensorProto.INT32))
    for name, kind in (("label", onnx.TensorProto.FLOAT), ("flag", onnx.TensorProto.INT32)):
        old.graph.output.append(onnx.helper.make_tensor_value_info(name, kind, ["batch"]))
    old.doc_string, old.model_version = "Risk", 7
    onnx.helper.set_model_props(old, {"owner": "ward"})

    content = in_place_of(old, to_onnx(model, MATRIX[:1]) if is_graph else model, tmp_path)
    new = onnx.load_from_string(content)
    assert (new.graph.input, new.graph.output) == (old.graph.input, old.graph.output)
    assert (new.doc_string, new.model_version, new.metadata_props) == ("Risk", 7, old.metadata_props)
    for ours, theirs in zip(outputs_of(content), outputs_of(old.SerializeToString()), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_a_trainers_graph_that_takes_other_inputs_is_refused(tmp_path):
    model = clone(TREE).fit(MATRIX, LABELS[2])
    with pytest.raises(InputError, match="types or axes of its inputs"):
        in_place_of(to_onnx(model, MATRIX[:1]), to_onnx(model, MATRIX[:1].astype(np.int64)), tmp_path)


@pytest.mark.parametrize("thresholds", [None, THRESHOLDS[3]])
def test_an_onnx_graph_with_coarser_answers_gives_its_label_alone(thresholds, tmp_path):
    table = X.astype("f4").assign(y=WORDS[LABELS[3]])
    pipeline, inputs = fit_pipeline(clone(TREE), table, "y"), table.drop(columns="y")
    model = coarser(pipeline, thresholds=thresholds).fit(inputs, table.y)
    content = in_place_of(to_onnx(pipeline, inputs[:1]), model, tmp_path)
    (labels,) = onnxruntime.InferenceSession(content).run(None, {name: inputs[[name]].values for name in X})
    np.testing.assert_array_equal(labels, model.predict(inputs))


def test_an_onnx_regressor_rounds_its_answers(tmp_path):
    grown = tree.DecisionTreeRegressor(max_depth=4).fit(MATRIX, X.a)
    graph, model = to_onnx(grown, MATRIX[:1]), coarser(grown, decimals=1).fit(MATRIX, X.a)
    (answers,) = outputs_of(in_place_of(graph, model, tmp_path))
    np.testing.assert_allclose(answers, model.predict(MATRIX)[:, None], atol=1e-6)


def test_an_onnx_graph_gives_labels_only_if_it_has_an_output_for_them():
    graph = to_onnx(clone(TREE).fit(MATRIX, LABELS[2]), MATRIX[:1])
    assert adapt(graph).gives_labels
    del graph.graph.output[0]
    assert not adapt(graph).gives_labels
    assert threshold_lines(graph, THRESHOLDS[2]) is None


def pyfunc(folder):
    return importlib.import_module("mlflow.pyfunc").load_model(str(folder), suppress_warnings=True)


def description_of(folder):
    return yaml.safe_load((folder / "MLmodel").read_text())


LEARNERS = {
    "sklearn": lambda: clone(TREE),
    "xgboost": lambda: xgboost.XGBClassifier(n_estimators=20, n_jobs=1),
    "lightgbm": lambda: lightgbm.LGBMClassifier(n_estimators=20, **LIGHT),
    "catboost": lambda: catboost.CatBoostClassifier(**CAT),
}


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize(
    ("flavour", "options", "is_bare"),
    [
        ("sklearn", SKOPS, False),
        ("sklearn", {"serialization_format": "pickle"}, False),
        ("lightgbm", {"serialization_format": "skops"}, False),
        ("xgboost", {}, False),
        ("xgboost", {}, True),
        ("catboost", {}, False),
    ],
)
def test_mlflow_serves_the_labels_of_the_moved_thresholds(flavour, options, is_bare, count, tmp_path):
    model = LEARNERS[flavour]().fit(X, LABELS[count])
    old = file_at(save_with_mlflow(flavour, model, tmp_path, signed=X, **options))
    assert load_file(old).gives_labels
    new = written(save_like(moved(model.get_booster() if is_bare else model, count), old), tmp_path)
    labels = np.ravel(pyfunc(new).predict(X))
    np.testing.assert_array_equal(labels, THRESHOLDS[count].labels(model.predict_proba(X)))
    assert (labels != np.ravel(model.predict(X))).any()
    if flavour == "lightgbm":
        loaded = importlib.import_module("mlflow.lightgbm").load_model(str(new))
        assert description_of(new)["flavors"][flavour]["model_class"].endswith(type(loaded).__name__)


def test_a_folder_that_serves_scores_gives_no_labels(tmp_path):
    scoring = {
        "xgboost": (booster(), {}),
        "lightgbm": (light_booster(), {}),
        "catboost": (catboost.CatBoost(CAT | {"loss_function": "Logloss"}).fit(NOISE, PEOPLE.ill), {}),
        "sklearn": (clone(TREE).fit(NOISE, PEOPLE.ill), SKOPS | {"pyfunc_predict_fn": "predict_proba"}),
    }
    for flavour, (model, options) in scoring.items():
        folder = save_with_mlflow(flavour, model, tmp_path / flavour, **options)
        assert pyfunc(folder).predict(NOISE).dtype.kind == "f"
        assert not load_file(file_at(folder)).gives_labels


@pytest.mark.parametrize("signed", [MATRIX, X.astype("f4")], ids=["tensor", "columns"])
@pytest.mark.parametrize("flavour", [*LEARNERS, "onnx"])
def test_mlflow_serves_a_model_of_an_array_without_a_dropped_input(flavour, signed, tmp_path):
    learner, rest = LEARNERS.get(flavour, LEARNERS["sklearn"]), np.delete(MATRIX, 1, axis=1)
    model, options = learner().fit(MATRIX, LABELS[2]), SKOPS if flavour == "sklearn" else {}
    old = to_onnx(model, MATRIX[:1]) if flavour == "onnx" else model
    folder = file_at(save_with_mlflow(flavour, old, tmp_path, signed=signed, **options))
    new = written(save_like(model := learner().fit(rest, LABELS[2]), folder, ["1", "its column"]), tmp_path)
    served = pyfunc(new).predict(rest if signed is MATRIX else signed.drop(columns="b"))
    np.testing.assert_array_equal(
        served["output_label"] if flavour == "onnx" else served, model.predict(rest)
    )


def test_a_folder_that_served_probabilities_serves_and_describes_the_labels_of_coarser_answers(tmp_path):
    model = clone(TREE).fit(X, labels := WORDS[LABELS[3]])
    signature = importlib.import_module("mlflow.models").infer_signature(X, model.predict_proba(X))
    options = SKOPS | {"pyfunc_predict_fn": "predict_proba", "signature": signature}
    old = file_at(save_with_mlflow("sklearn", model, tmp_path, **options))
    served = pyfunc(written(save_like(coarser(model).fit(X, labels), old), tmp_path))
    np.testing.assert_array_equal(served.predict(X), model.predict(X))
    (output,) = served.metadata.get_output_schema().inputs
    assert (output.type.kind, output.shape) == ("U", (-1,))


def test_a_folder_serves_a_regressors_rounded_answers(tmp_path):
    grown = tree.DecisionTreeRegressor(max_depth=4, random_state=0).fit(X, X.a)
    old = file_at(save_with_mlflow("sklearn", grown, tmp_path, signed=X, **SKOPS))
    new = written(save_like(coarser(grown, decimals=1).fit(X, X.a), old), tmp_path)
    np.testing.assert_array_equal(pyfunc(new).predict(X), grown.predict(X).round(1))
    assert load_file(file_at(new, is_trusted=False)).is_regressor


def test_a_folder_requires_what_its_new_file_needs(tmp_path):
    listed = [
        "scikit_learn>=0.24",
        "pandas[excel]==1.1; python_version>'3'",
        "absent==2",
        "scipy",
        "-c own.txt",
    ]
    folder = save_with_mlflow("sklearn", clone(TREE).fit(X, LABELS[3]), tmp_path, **SKOPS)
    (folder / "requirements.txt").write_text("\n".join(listed))
    (folder / "conda.yaml").write_text(yaml.safe_dump({"dependencies": ["python=3.8", {"pip": listed}]}))
    saved = save_like(moved(LEARNERS["lightgbm"]().fit(X, LABELS[3]), 3), file_at(folder))
    required = saved.files["model/requirements.txt"].decode().splitlines()
    pandas = f"pandas[excel]=={pd.__version__}; python_version>'3'"
    assert required[:5] == [f"scikit_learn=={sklearn.__version__}", pandas, *listed[2:]]
    assert {line.partition("==")[0] for line in required[5:]} == {"cloudpickle", "lightgbm", "numpy"}
    conda = yaml.safe_load(saved.files["model/conda.yaml"])
    assert conda["dependencies"] == [f"python={platform.python_version()}", {"pip": required}]
    assert (saved.may_need_new_trust, "model/model.skops" in saved.files) == (True, False)


def test_a_folder_loses_the_originals_weights_and_keeps_its_other_files(tmp_path):
    graph = to_onnx(KNeighborsClassifier().fit(MATRIX, LABELS[2]), MATRIX[:1])
    for tensor in graph.graph.initializer:  # only raw data is put beside the graph
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
    folder = save_with_mlflow("onnx", graph, tmp_path)
    assert any(MATRIX.tobytes() in file.read_bytes() for file in folder.iterdir() if file.suffix != ".onnx")
    (folder / "notes.txt").write_text("the owner's")
    saved = save_like(clone(TREE).fit(MATRIX, LABELS[2]), file_at(folder))
    assert not any(MATRIX[0].tobytes() in content for content in saved.files.values())


def test_mlflow_is_asked_in_the_types_of_a_signature_that_lists_unread_columns_too(tmp_path):
    model = fit_pipeline(clone(TREE), PEOPLE, "ill")
    signed = INPUTS.astype({"age": "f4"}).assign(name="", visits=0)
    folder = save_with_mlflow("sklearn", model, tmp_path, signed=signed, serialization_format="pickle")
    (answers,) = MLFLOW.library().serve(file_at(folder), INPUTS).values()
    np.testing.assert_array_equal(answers, model.predict(signed))


def edit_flavour(folder, flavour, **keys):
    description = description_of(folder)
    description["flavors"][flavour] |= keys
    (folder / "MLmodel").write_text(yaml.safe_dump(description))


@pytest.mark.parametrize(
    ("flavour", "edited", "keys"),
    [
        ("sklearn", "python_function", {"loader_module": "own_loader"}),
        ("sklearn", "python_function", {"code": "code"}),
        ("sklearn", "python_function", {"model_path": "other.skops"}),
        ("sklearn", "sklearn", {"serialization_format": "pickle"}),
        ("xgboost", "xgboost", {"model_class": "own_module.Classifier"}),
        (
            "lightgbm",
            "lightgbm",
            {"model_class": "lightgbm.sklearn.LGBMClassifier", "serialization_format": "pickle"},
        ),
    ],
)
def test_mlflow_is_not_asked_about_an_untrusted_folder_that_names_other_code(flavour, edited, keys, tmp_path):
    model = LEARNERS[flavour]().fit(X, LABELS[2])
    model, options = getattr(model, "booster_", model), SKOPS if flavour == "sklearn" else {}
    folder = save_with_mlflow(flavour, model, tmp_path, **options)
    (answers,) = MLFLOW.library().serve(file_at(folder, is_trusted=False), X).values()
    np.testing.assert_array_equal(answers, model.predict(X))
    edit_flavour(folder, edited, **keys)
    with pytest.raises(UntrustedError):
        MLFLOW.library().serve(file_at(folder, is_trusted=False), X)


TRAINERS = """
from sklearn.tree import DecisionTreeClassifier

def estimator(X, y, seed):
    return DecisionTreeClassifier(random_state=0).fit(X, y)

def graph(X, y, seed, settings):
    from skl2onnx import to_onnx
    return to_onnx(DecisionTreeClassifier(random_state=0, **settings).fit(X, y), X.to_numpy("f4")[:1])
"""
STRICTER = {
    "tree": {"min_samples_leaf": 100},
    "xgboost": {"max_depth": 3, "learning_rate": 0.07},
    "lightgbm": {"num_leaves": 6, "learning_rate": 0.05},
    "catboost": {"depth": 2, "learning_rate": 0.05},
}


def hardened(path, monkeypatch, count=2, learner="tree", trainer=None, trust_pickle=False, **changes):
    """Harden the model of `people` at a path, with one candidate to confirm in place of a search."""
    folder, candidate = path.parent, Candidate(STRICTER[learner], **changes)
    monkeypatch.setattr(run, "unmet", list)
    monkeypatch.setattr(run, "scrubbed_original", lambda *_: None)

    def shortlist(search, *_):
        search._measure([Candidate(), replace(candidate, answers=None)])
        search._measure([candidate] if candidate.answers else [])
        return [candidate]

    monkeypatch.setattr(Search, "shortlist", shortlist)
    for seed, name in enumerate(["train.csv", "holdout.csv"]):
        people(1_500, seed, count).to_csv(folder / name, index=False)
    (folder / "own_trainers.py").write_text(TRAINERS)
    spec = {
        "data": {"train": "train.csv", "holdout": "holdout.csv", "label": "y"},
        "models": {"m": {"path": path.name, **({"trainer": f"own_trainers:{trainer}"} if trainer else {})}},
        "membership": {"references": 4},
        "policy": {"max_membership": 0.15},
        "harden": {"budget": 2},
        "trust_pickle": trust_pickle,
    }
    (folder / "audit.yaml").write_text(yaml.safe_dump(spec))
    return status_of("harden", folder / "audit.yaml", "--out", folder / "out", "--executor", "local")


def original(name, folder, count=2):
    """Save a model that has memorised `people`, in the format that a name stands for."""
    train = people(1_500, 0, count)
    inputs, grown = train.drop(columns="y"), tree.DecisionTreeClassifier(random_state=0)
    path, flavour = folder / name, name.partition(" ")[2]
    if flavour:
        model = (grown if flavour == "sklearn" else LEARNERS[flavour]()).fit(inputs, train.y)
        return save_with_mlflow(flavour, model, folder, signed=inputs, **(SKOPS if model is grown else {}))
    if name == "m.onnx":
        onnx.save(to_onnx(grown.fit(inputs.to_numpy(), train.y), MATRIX[:1]), path)
    elif name == "m.skops":
        skops.io.dump(grown.fit(inputs, train.y), path)
    elif name == "m.ubj":
        params = {"objective": "multi:softmax", "num_class": count, "nthread": 1}
        xgboost.train(params, xgboost.DMatrix(inputs, train.y), 20).save_model(path)
    elif name == "m.json":
        LEARNERS["xgboost"]().fit(inputs, train.y).save_model(path)
    elif name == "m.txt":
        LEARNERS["lightgbm"]().set_params(n_estimators=40).fit(inputs, train.y).booster_.save_model(path)
    elif name == "m.cbm":
        LEARNERS["catboost"]().fit(inputs, train.y).save_model(str(path))
    else:
        joblib.dump(grown.fit(inputs, train.y), path)
    return path


def notes_in(folder):
    return " ".join(json.loads((folder / "out/harden.json").read_text())["notes"])


@pytest.mark.parametrize(
    ("flavour", "keys", "words"),
    [
        ("sklearn", {"skops_trusted_types": None}, "does not load or answer in MLflow"),
        (
            "python_function",
            {"predict_fn": "predict_proba"},
            "floats of shape (n, 2), and the original's integers",
        ),
        ("python_function", {"model_path": "old.skops"}, "does not give the labels that the audit gets"),
    ],
)
def test_a_folder_that_mlflow_serves_otherwise_is_not_handed_over(
    flavour, keys, words, tmp_path, monkeypatch, capsys
):
    old = original("mlflow sklearn", tmp_path)

    def spoilt(*arguments):
        saved = save_like(*arguments)
        edit_flavour(folder := written(saved, tmp_path), flavour, **keys)
        edits = {"model/MLmodel": folder / "MLmodel", "model/old.skops": old / "model.skops"}
        return replace(saved, files=saved.files | {name: one.read_bytes() for name, one in edits.items()})

    monkeypatch.setattr(saving, "save_like", spoilt)
    assert hardened(old, monkeypatch) == 2
    assert words in capsys.readouterr().err
    assert not list((tmp_path / "out").glob("model*"))


def test_an_onnx_file_with_other_outputs_is_not_handed_over(tmp_path, monkeypatch, capsys):
    def renamed(*arguments):
        graph = onnx.load_from_string((saved := save_like(*arguments)).files["model.onnx"])
        return replace(saved, files={saved.name: onnx.compose.add_prefix(graph, "new_").SerializeToString()})

    monkeypatch.setattr(saving, "save_like", renamed)
    assert hardened(original("m.onnx", tmp_path), monkeypatch, trainer="estimator") == 2
    assert "its outputs are 'new_output_label'" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, "the module 'mlflow.pyfunc' is not installed"),
        ({"predict_fn": "absent"}, "the original fails there"),
        ({"loader_module": "own_loader"}, "that takes `trust_pickle: true`"),
    ],
)
def test_a_folder_that_cannot_be_tried_with_mlflow_is_handed_over_with_a_note(
    keys, words, tmp_path, monkeypatch
):
    edit_flavour(old := original("mlflow sklearn", tmp_path), "python_function", **keys)
    if not keys:
        monkeypatch.setitem(sys.modules, "mlflow.pyfunc", None)
    assert hardened(old, monkeypatch) == 0
    assert f"not tried with MLflow's own loader, since {words}" in notes_in(tmp_path)


SERVE_WITHOUT_ATTRISK = """
import json, pathlib, sys
sys.modules["attrisk"] = None
import catboost, joblib, lightgbm, mlflow.pyfunc, numpy, onnxruntime, pandas, skops.io, xgboost

def answers(path, X):
    path = str(path)
    match pathlib.Path(path).suffix:
        case "": return mlflow.pyfunc.load_model(path).predict(X)
        case ".onnx": return onnxruntime.InferenceSession(path).run(None, {"X": X.to_numpy("f4")})[0]
        case ".skops": return skops.io.load(path, skops.io.get_untrusted_types(file=path)).predict(X)
        case ".json" | ".ubj": return xgboost.Booster(model_file=path).predict(xgboost.DMatrix(X))
        case ".txt": return lightgbm.Booster(model_file=path).predict(X)
        case ".cbm": return catboost.CatBoostClassifier().load_model(path).predict(X)
        case _: return joblib.load(path).predict(X)

for old, dropped in json.loads(sys.argv[1]):
    folder = pathlib.Path(old).parent
    X, (new,) = pandas.read_csv(folder / "holdout.csv").drop(columns="y"), folder.glob("out/model*")
    numpy.savez(folder / "answers.npz", answers(old, X), answers(new, X.drop(columns=dropped)))
"""
DROPPED, COARSER = {"without": ("c",)}, {"answers": CoarserAnswers()}
FORMATS = [
    ("m.joblib", 3, {"trust_pickle": True}),
    ("m.joblib.gz", 2, {"trust_pickle": True, **COARSER}),
    ("m.joblib.z", 2, {"trust_pickle": True, **DROPPED}),
    ("m.skops", 2, DROPPED | COARSER),
    ("m.skops", 3, COARSER),
    ("m.json", 2, {"learner": "xgboost", **DROPPED}),
    ("m.txt", 3, {"learner": "lightgbm", **DROPPED}),
    ("m.onnx", 3, {"trainer": "graph"}),
    ("mlflow sklearn", 3, DROPPED | COARSER),
    ("mlflow lightgbm", 2, {"learner": "lightgbm"}),
    ("m.cbm", 2, {"learner": "catboost"}),
    ("m.ubj", 3, {"learner": "xgboost"}),
    ("m.cbm", 3, {"learner": "catboost", **DROPPED}),
    ("mlflow xgboost", 2, {"learner": "xgboost", **DROPPED}),
]
UNPROVEN = [
    ("m.onnx", 2, {"trainer": "estimator", **DROPPED}),
    ("m.onnx", 3, {"trainer": "estimator", **COARSER}),
]
"""Their specs cannot repeat their training: the trainer takes no settings."""


@pytest.mark.slow
def test_each_format_flags_as_many_as_before_without_attrisk_and_passes_its_own_spec(tmp_path, monkeypatch):
    paths = []
    for place, case in enumerate(FORMATS + UNPROVEN):
        name, count, options = case
        (folder := tmp_path / str(place)).mkdir()
        paths.append((str(path := original(name, folder, count)), list(options.get("without", ()))))
        with monkeypatch.context() as patched:
            assert hardened(path, patched, count, **options) == 0, case
        assert "not tried" not in notes_in(folder), case
        if case in FORMATS:
            again = attrisk.run(folder / "out/audit.yaml", folder / "again", executor="local")
            assert again.exit_status == 0, case
    subprocess.run([sys.executable, "-I", "-c", SERVE_WITHOUT_ATTRISK, json.dumps(paths)], check=True)

    for place, (name, count, _) in enumerate(FORMATS + UNPROVEN):
        before, after = np.load(tmp_path / str(place) / "answers.npz").values()
        assert (after.shape, after.dtype) == (before.shape, before.dtype), name
        summary = json.loads((tmp_path / str(place) / "out/harden.json").read_text())
        moved = summary["confirmations"][-1]["thresholds"]
        if gives_scores := name in ("m.json", "m.txt"):
            thresholds = Thresholds(tuple(moved or [1 / count] * count))
            before, after = (
                np.column_stack([1 - one, one]) if count == 2 else one for one in (before, after)
            )
            before, after = before.argmax(axis=1), thresholds.labels(after)
        assert ("Its file holds no threshold" in " ".join(summary["conditions"])) == bool(
            gives_scores and moved
        )
        assert (after == count - 1).sum() == pytest.approx((before == count - 1).sum(), rel=0.3), name
