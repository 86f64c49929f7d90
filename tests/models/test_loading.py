"""What may be loaded, what is refused and how, and what reaches a worker."""

import functools
import importlib
import os
import pickle
import subprocess
import sys
import threading

import catboost
import joblib
import lightgbm
import numpy as np
import pytest
import skl2onnx
import sklearn
import skops.io
import xgboost
from sklearn.cluster import KMeans
from sklearn.datasets import load_files
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

from attrisk.core.errors import InputError
from attrisk.feed.target import pack
from attrisk.models.loading import load_model, model_file_digest
from attrisk.models.pickling import state_digest
from attrisk.models.sklearn.files import _is_safe
from attrisk.spec.loading import validate
from attrisk.spec.model import ModelSpec
from tests.models.conformance import INPUTS, LABEL, TEXTS, people
from tests.models.helpers import QUIET_CATBOOST, Checked, as_categories, dumped, forget_modules, load, wrap
from tests.support import ROOT, fit_pipeline

FRAME = people(300)
X, Y = FRAME[INPUTS], FRAME[LABEL]
NUMBERS, ENCODED = X[["age", "hours"]], (Y == "low").astype(int)
TREE = fit_pipeline("tree", FRAME, LABEL)


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("tree.joblib", "path"),
        ("s3://bucket/a:b", "path"),
        ("scoring:predict", "function"),
        ("lib/scoring.py:Net.predict", "function"),
        ("https://host/invocations", "url"),
    ],
)
def test_a_plain_string_is_a_path_a_function_or_a_url(text, key):
    assert ModelSpec.model_validate(text) == ModelSpec(**{key: text})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"path": "a", "function": "b:c"}, "only one of"),
        ({"path": "a", "batch_size": 5}, "batch_size applies only to an endpoint"),
        ({"path": "a", "classes": [1, "1"]}, "'1' is listed twice"),
        ({"function": "predict"}, "module:function"),
    ],
)
def test_a_spec_that_contradicts_itself_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        validate(ModelSpec, given, "audit.yaml")


class LeavesATrace:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("name", ["m.pkl", "m.json", "m.onnx", "m.skops"])
def test_a_pickle_is_not_opened_without_trust_whatever_its_name(tmp_path, name):
    (tmp_path / name).write_bytes(pickle.dumps(LeavesATrace(tmp_path / "trace")))
    with pytest.raises(InputError, match=r"is a pickle.*\n.*`trust_pickle: true`"):
        load(tmp_path / name, trust=False)
    assert not (tmp_path / "trace").exists()


@pytest.mark.parametrize("function", [os.getcwd, load_files, functools.partial(np.load)])
def test_skops_needs_trust_for_anything_but_a_models_parts(tmp_path, function):
    skops.io.dump(make_pipeline(FunctionTransformer(function), TREE), tmp_path / "m.skops")
    with pytest.raises(InputError, match=r"beyond the parts of a plain model.*\n.*`trust_pickle: true`"):
        load(tmp_path / "m.skops", trust=False)


def test_skops_does_not_trust_what_a_trusted_module_merely_imports():
    assert _is_safe("sklearn.calibration._CalibratedClassifier")
    assert not _is_safe("sklearn.calibration.Parallel")


@pytest.mark.parametrize("save", [joblib.dump, skops.io.dump])
def test_a_tree_with_a_broken_link_is_refused(tmp_path, save):
    model = DecisionTreeClassifier(max_depth=2).fit(NUMBERS, Y)
    model.tree_.children_right[0] = 99
    save(model, tmp_path / "model")
    with pytest.raises(InputError, match="trees is damaged"):
        load(tmp_path / "model")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    joblib.dump(TREE, folder / "m.joblib")
    skops.io.dump(TREE, folder / "m.skops")
    boosted = xgboost.XGBClassifier(n_estimators=3).fit(NUMBERS, ENCODED)
    boosted.save_model(folder / "m.json")
    boosted.save_model(folder / "m.ubj")
    light = lightgbm.LGBMClassifier(n_estimators=3, verbose=-1, n_jobs=1).fit(as_categories(FRAME), Y)
    light.booster_.save_model(folder / "m.txt")
    catboost.CatBoostClassifier(cat_features=TEXTS, **QUIET_CATBOOST).fit(X, Y).save_model(folder / "m.cbm")
    graph = skl2onnx.to_onnx(LogisticRegression().fit(NUMBERS, Y), NUMBERS.to_numpy(np.float32)[:1])
    (folder / "m.onnx").write_bytes(graph.SerializeToString())
    return folder


@pytest.mark.parametrize("suffix", ["joblib", "skops", "json", "ubj", "txt", "cbm", "onnx"])
def test_an_empty_short_or_garbled_file_is_bad_input(files, tmp_path, suffix):
    whole = (files / f"m.{suffix}").read_bytes()
    assert load(files / f"m.{suffix}").adapter.classes
    cuts = [whole[: int(len(whole) * share)] for share in (0, 0.02, 0.3, 0.5, 0.9, 0.995)]
    for content in [*cuts, np.random.default_rng(0).bytes(2_000), b"age,job\n1,a\n"]:
        (tmp_path / f"m.{suffix}").write_bytes(content)
        with pytest.raises(InputError, match=rf"m\.{suffix} (is empty|cannot be read as a model)") as refusal:
            load(tmp_path / f"m.{suffix}")
        assert len(str(refusal.value).splitlines()) <= 2


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.h5", b"\x00\x01", "none of the known formats.*\n.*module:function"),
        ("m.json", b'{"tree_info": []}', "JSON, but not an XGBoost model"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("m.pkl", pickle.dumps({"model": 1}), "It is a dict, which cannot predict"),
    ],
)
def test_a_file_that_is_no_model_says_what_it_is(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        load(tmp_path / name)


def test_a_missing_file_suggests_its_neighbour(files):
    with pytest.raises(InputError, match=r"There is no file .*m\.jobli\. Did you mean 'm\.joblib'"):
        load(files / "m.jobli")
    with pytest.raises(InputError, match="a folder without an MLmodel file"):
        load(files)


@pytest.mark.parametrize(
    ("suffix", "kind", "library", "package"),
    [
        ("txt", "lightgbm", "lightgbm", "lightgbm"),
        ("cbm", "catboost", "catboost", "catboost"),
        ("onnx", "onnx", "onnxruntime", "onnx onnxruntime"),
    ],
)
def test_a_missing_library_prints_its_install_command(files, monkeypatch, suffix, kind, library, package):
    forget_modules(monkeypatch, f"attrisk.models.{kind}")
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InputError, match=f"pip install {package}$"):
        load(files / f"m.{suffix}")


@pytest.mark.parametrize(
    "train",
    [
        lambda: xgboost.XGBRanker(n_estimators=1).fit(NUMBERS, ENCODED, group=[len(ENCODED)]).get_booster(),
        lambda: (
            lightgbm.LGBMRanker(n_estimators=1, verbose=-1)
            .fit(NUMBERS, ENCODED, group=[len(ENCODED)])
            .booster_
        ),
        lambda: catboost.CatBoostRanker(**QUIET_CATBOOST).fit(
            NUMBERS, ENCODED, group_id=np.zeros(len(ENCODED), int)
        ),
    ],
)
def test_a_ranker_is_refused(train):
    with pytest.raises(InputError, match="ranks records and predicts no label"):
        wrap(train())


@pytest.mark.parametrize(
    ("live", "message"),
    [
        (LogisticRegression(), "neither a trained classifier nor a regressor"),
        (make_pipeline(KMeans(2)).fit(NUMBERS), "neither a trained classifier nor a regressor"),
        (xgboost.XGBClassifier(), "neither a trained classifier nor a regressor"),
        (xgboost.Booster(), "cannot be read"),
        (LogisticRegression, "Give a trained instance"),
        (DecisionTreeClassifier().fit(NUMBERS, np.c_[ENCODED, ENCODED]), "several outputs at once"),
        (LinearRegression(), "is not trained"),
        (xgboost.XGBRegressor(), "is not trained"),
    ],
    ids=range(8),
)
def test_what_is_no_trained_model_is_refused(live, message):
    with pytest.raises(InputError, match=message):
        wrap(live)


def test_a_pickle_from_another_release_is_refused_unless_waived(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sklearn.base, "__version__", "1.2.2")
        file = dumped(TREE, tmp_path)
    with pytest.raises(InputError, match=r"saved by scikit-learn 1\.2\.2.*\n.*`waive: \[version\]`"):
        load(file)
    assert "saved by scikit-learn 1.2.2" in Checked(load(file, waive=["version"]), FRAME).warnings


def test_the_counts_in_an_old_trees_leaves_are_caught_even_when_waived(tmp_path):
    model = fit_pipeline("tree", FRAME, LABEL)
    model[-1].tree_.value[:] *= model[-1].tree_.n_node_samples[:, None, None]  # as stored before 1.4
    with pytest.raises(InputError, match="not probabilities"):
        Checked(load(dumped(model, tmp_path), waive=["version"]), FRAME)


DECADES = "def decades(frame):\n    return frame.assign(age=frame['age'] // 10)\n"
WORKER = """
import pickle, sys, threadpoolctl
parcel, records = pickle.load(sys.stdin.buffer)
target = parcel.open()
threads = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
pickle.dump((target.query(records).probabilities, threads), sys.stdout.buffer)
"""


def test_a_class_from_main_is_named_then_found_under_imports_and_reaches_a_worker(tmp_path, monkeypatch):
    script = {"__name__": "__main__"}
    exec(DECADES, script)
    model = make_pipeline(FunctionTransformer(script["decades"]), sklearn.clone(TREE)).fit(X, Y)
    with monkeypatch.context() as patch:
        patch.setattr(sys.modules["__main__"], "decades", script["decades"], raising=False)
        file = dumped(model, tmp_path)
    with pytest.raises(InputError, match=r"needs 'decades', which the training script .*\n.*`imports:`"):
        load(file)

    (tmp_path / "my_steps.py").write_text(DECADES)
    checked = Checked(load(file, imports=["my_steps"], folder=tmp_path), FRAME)
    assert not hasattr(sys.modules["__main__"], "decades")
    sent = pickle.dumps((pack(checked.target), checked.records))
    file.unlink()
    (tmp_path / "my_steps.py").unlink()
    environment = {**os.environ, "OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}
    worker = subprocess.run(
        [sys.executable, "-c", WORKER],
        input=sent,
        stdout=subprocess.PIPE,
        env=environment,
        cwd=ROOT,
        check=True,
    )
    probabilities, threads = pickle.loads(worker.stdout)
    np.testing.assert_array_equal(probabilities, model.predict_proba(X))
    assert threads == {1}


def test_a_workers_copy_uses_one_thread_and_the_users_model_is_left_alone():
    model = fit_pipeline(RandomForestClassifier(3, n_jobs=-1), FRAME, LABEL)
    target = Checked(model, FRAME).target
    assert pack(target).open() is target
    assert pickle.loads(pickle.dumps(pack(target))).open().native[-1].n_jobs == 1
    assert model[-1].n_jobs == -1
    boosted = xgboost.XGBClassifier(n_estimators=3, n_jobs=4).fit(NUMBERS, ENCODED)
    target = Checked(boosted, FRAME.assign(**{LABEL: ENCODED})).target
    copy = pickle.loads(pickle.dumps(pack(target))).open().native
    assert '"nthread":"1"' in copy.get_booster().save_config()


def test_a_model_that_cannot_travel_still_runs_in_process():
    lock = threading.Lock()

    def predict(frame):
        with lock:
            return TREE.predict_proba(frame)

    parcel = pack(Checked(predict, FRAME).target)
    assert parcel.open().has_scores
    with pytest.raises(InputError, match="cannot be sent to workers"):
        pickle.dumps(parcel)


def from_module(folder, reference="my_scoring:predict"):
    return load_model("m", ModelSpec(function=reference), trust_pickle=False, folder=str(folder))


def test_a_function_is_read_from_beside_its_own_spec_and_named_by_code_and_answers(tmp_path):
    digests = []
    for name, limit in (("a", 45), ("b", 45), ("c", 30)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "limit.txt").write_text(str(limit))
        (tmp_path / name / "my_scoring.py").write_text(
            "import pathlib\n"
            "LIMIT = int(pathlib.Path(__file__).with_name('limit.txt').read_text())\n"
            "def predict(frame):\n"
            "    is_high = (frame.age > LIMIT) & (frame.marital == 'Married')\n"
            "    return is_high.map({True: 'high', False: 'low'})\n"
        )
        checked = Checked(from_module(tmp_path / name), FRAME)
        assert checked.labels.count("high") == ((X["age"] > limit) & (X["marital"] == "Married")).sum()
        digests.append(checked.target.digest)
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize(
    ("source", "reference", "message"),
    [
        (
            "def predict(frame): ...",
            "my_scoring:predikt",
            "no 'predikt' in my_scoring. Did you mean 'predict'",
        ),
        ("", "nowhere:predict", "no module 'nowhere'"),
        ("import absent_library", "my_scoring:predict", "pip install absent_library"),
        ("1 / 0", "my_scoring:predict", "failed: ZeroDivisionError"),
    ],
)
def test_a_function_that_cannot_be_imported_is_bad_input(tmp_path, source, reference, message):
    (tmp_path / "my_scoring.py").write_text(source)
    with pytest.raises(InputError, match=message):
        from_module(tmp_path, reference)


def test_a_files_digest_follows_the_code_that_its_modules_import_in_turn(tmp_path, monkeypatch):
    (tmp_path / "age_settings.py").write_text("SHIFT = 0")
    (tmp_path / "age_steps.py").write_text(
        "import age_settings\ndef shifted(frame): return frame.assign(age=frame.age + age_settings.SHIFT)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    step = FunctionTransformer(importlib.import_module("age_steps").shifted)
    file = dumped(make_pipeline(step, sklearn.clone(TREE)).fit(X, Y), tmp_path)

    def digest():
        model = load(file, imports=["age_steps"], folder=tmp_path, waive=["accuracy"])
        return Checked(model, FRAME).target.digest

    before = digest()
    assert digest() == before
    monkeypatch.setattr("age_settings.SHIFT", 20)
    assert digest() != before


def test_a_files_digest_follows_its_bytes_and_settings(files, tmp_path):
    def digest(path, **options):
        return Checked(load(path, waive=["accuracy"], **options), FRAME).target.digest

    (tmp_path / "copy.txt").write_bytes((files / "m.txt").read_bytes())
    same = [digest(path, classes=["high", "low"]) for path in (files / "m.txt", tmp_path / "copy.txt")]
    assert same[0] == same[1] != digest(files / "m.txt", classes=["low", "high"])
    stored = [
        model_file_digest(ModelSpec(path=str(path))) for path in (files / "m.txt", tmp_path / "copy.txt")
    ]
    assert stored[0] == stored[1] != model_file_digest(ModelSpec(path=str(files / "m.json")))


@pytest.mark.parametrize(
    "make",
    [
        lambda depth: RandomForestClassifier(3, max_depth=depth, random_state=0),
        lambda depth: xgboost.XGBClassifier(n_estimators=3, max_depth=depth),
        lambda depth: lightgbm.LGBMClassifier(n_estimators=3, max_depth=depth, verbose=-1, n_jobs=1),
    ],
    ids=["forest", "xgboost", "lightgbm"],
)
def test_a_live_models_digest_changes_only_with_the_model(make):
    frame = FRAME.assign(**{LABEL: ENCODED})
    model = fit_pipeline(make(2), frame, LABEL)
    before = Checked(model, frame).target.digest
    assert Checked(model, frame).target.digest == before
    assert Checked(fit_pipeline(make(2), frame, LABEL), frame).target.digest == before
    assert Checked(fit_pipeline(make(3), frame, LABEL), frame).target.digest != before


class Loop:
    visits = 0

    def __getstate__(self):
        Loop.visits += 1
        return {"own": self}


def test_a_model_that_holds_itself_is_hashed_without_filling_the_stack():
    assert state_digest(Loop()) is not None
    assert Loop.visits < 100
