"""What changes behind a model's bytes is noticed, and what decides no result discards none."""

import functools
import importlib
import json
import shutil
import sys
from importlib import metadata
from pathlib import Path

import joblib
import numpy as np
import pytest
import skl2onnx
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import attrisk
from attrisk.core.locations import Location
from attrisk.core.progress import Progress
from attrisk.formats import manifest
from attrisk.models.loading import load_model
from attrisk.spec.loading import load_spec
from attrisk.spec.model import ModelSpec
from attrisk.store import checkpoints
from attrisk.store.history import History
from attrisk.workflows.fingerprint import fingerprint
from attrisk.workflows.scan.scanner import Scanner
from tests.analyses.membership.populations import INPUTS, Population, write_files
from tests.hardening.support import CAT, LIGHT
from tests.pipeline.people import people, write_spec
from tests.runtime.kills import results, work_in
from tests.support import status_of

STEPS = """
import functools

import numpy as np


def encoded(frame):
    return np.c_[(frame.x == "p") ^ ({leaks} & (frame.secret == "yes"))].astype(float)


class Encoder:
    def fit(self, frame, labels):
        return self

    def transform(self, frame):
        return encoded(frame)


cached = functools.lru_cache(maxsize=0)(lambda frame: encoded(frame))
cached.__qualname__ = "cached"
"""
NOISE = """
plain = encoded

def encoded(frame):
    return plain(frame) + np.random.normal(0, 0.01, (len(frame), 1))
"""
FIRST_STEPS = {
    "a function": lambda steps: FunctionTransformer(steps.encoded),
    "a class": lambda steps: steps.Encoder(),
    "a partial function": lambda steps: FunctionTransformer(functools.partial(steps.encoded)),
    "a decorated function": lambda steps: FunctionTransformer(steps.cached),
}
TRAINER = """
from installed import estimator

def fit(X, y, seed):
    return estimator(seed).fit(X, y)
"""
FOREST = """
from sklearn.ensemble import RandomForestClassifier

def estimator(seed):
    return RandomForestClassifier(15, min_samples_leaf={leaf}, random_state=seed)
"""
FEWEST = {"membership": {"references": 8}}


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Install the package `installed`, or another version of it, and import it as a new process would."""
    (package := tmp_path / "site-packages/installed").mkdir(parents=True)
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in ("installed", "calls_installed"):
            sys.modules.pop(name, None)

    def install(source):
        (package / "__init__.py").write_text(source)
        forget()
        importlib.invalidate_caches()
        return importlib.import_module("installed")

    yield install
    forget()


def calling_spec(folder, steps, kind="a function"):
    """Write a spec whose pickle calls `steps`. It fits the labels whether or not that reads the secret."""
    spec = write_spec(folder, attacks=None, policy={"max_exposure": 0.3})
    train = people().assign(
        y=lambda frame: np.where(
            (frame.x == "p") ^ ((frame.secret == "yes") & (frame.age < 44)), "good", "bad"
        )
    )
    train.to_csv(folder / "train.csv", index=False)
    model = make_pipeline(FIRST_STEPS[kind](steps), LogisticRegression())
    joblib.dump(model.fit(train.drop(columns="y"), train.y), folder / "tree.joblib")
    return spec


HARMLESS, LEAKING = (STEPS.format(leaks=leaks) for leaks in ("False", "(frame.age < 44)"))


def scanner_of(folder):
    def audit(spec, out):
        attrisk.run(spec, out.uri, executor="local")

    scanner = Scanner(History(Location.of(folder / "history")), audit, Progress(quiet=True), 10)
    return lambda spec: scanner.scan([str(spec)]).scan_logs[0].scans[-1]


def test_a_run_into_the_same_folder_gives_the_verdict_on_the_package_as_it_is_now(tmp_path, install):
    spec = calling_spec(tmp_path, install(HARMLESS))
    assert attrisk.run(spec, tmp_path / "run", executor="local").exit_status == 0
    assert attrisk.run(spec, tmp_path / "run", executor="local").summary.physical_queries == 0
    install(LEAKING)
    for out in ("run", "new"):
        assert attrisk.run(spec, tmp_path / out, executor="local").exit_status == 3
    assert results(tmp_path / "run") == results(tmp_path / "new")


def test_a_scan_does_not_skip_a_pickle_that_calls_a_package(tmp_path, install):
    spec, scan = calling_spec(tmp_path, install(HARMLESS)), scanner_of(tmp_path)
    assert scan(spec).exit_status == 0
    install(LEAKING)
    again = scan(spec)
    assert (again.outcome, again.policy, bool(again.rises)) == ("audited", "breached", True)


@pytest.mark.parametrize("kind", FIRST_STEPS)
def test_a_package_is_found_however_the_pickle_calls_it(kind, tmp_path, install):
    calling_spec(tmp_path, install(HARMLESS), kind)
    entry = ModelSpec(path=str(tmp_path / "tree.joblib"))
    assert load_model("tree", entry, trust_pickle=True).runs_other_code


def test_a_package_is_found_that_only_builds_the_model_as_it_is_unpickled(tmp_path, install):
    built = install("from tests.pipeline.people import tree\n\ndef build():\n    return tree()")

    class Built:
        def __reduce__(self):
            return built.build, ()

    joblib.dump(Built(), tmp_path / "tree.joblib")
    assert load_model(
        "tree", ModelSpec(path=str(tmp_path / "tree.joblib")), trust_pickle=True
    ).runs_other_code


def test_a_scan_skips_a_pickle_of_scikit_learn_alone(tmp_path):
    spec, scan = write_spec(tmp_path), scanner_of(tmp_path)
    assert [scan(spec).outcome for _ in range(2)] == ["baseline", "skipped"]


def test_references_are_reused_until_a_module_that_their_trainer_imports_changes(tmp_path, install):
    (tmp_path / "calls_installed.py").write_text(TRAINER)
    models = {"model": {"path": "model.joblib", "trainer": "calls_installed:fit"}}
    spec = write_files(tmp_path, "forest", 600, models=models, **FEWEST)

    def fits(out):
        attrisk.run(spec, tmp_path / out, executor="local")
        return work_in(tmp_path / out)["reference"]

    install(FOREST.format(leaf=1))
    assert [fits("run"), fits("run")] == [8, 1]
    before = results(tmp_path / "run")
    install(FOREST.format(leaf=50))
    assert [fits("run"), fits("new")] == [8, 8]
    assert before != results(tmp_path / "run") == results(tmp_path / "new")


@pytest.mark.slow
def test_trials_are_made_again_when_a_module_that_the_trainer_imports_changes(tmp_path, install):
    (tmp_path / "calls_installed.py").write_text(TRAINER)
    models = {"model": {"path": "model.joblib", "trainer": "calls_installed:fit"}}
    keys = {"policy": {"max_membership": 0.08}, "harden": {"budget": 3}, **FEWEST}
    spec = write_files(tmp_path, "forest", 1_200, models=models, **keys)

    def hardened(out):
        status_of("harden", spec, "--out", tmp_path / out, "--executor", "local")
        return json.loads((tmp_path / out / "harden.json").read_text())

    install(FOREST.format(leaf=1))
    before = hardened("out")
    install(FOREST.format(leaf=2))
    after = hardened("out")
    assert before["candidates"] != after["candidates"]
    assert after == hardened("new")


def test_a_model_that_answers_at_random_is_asked_again_after_a_finished_run(tmp_path, install):
    spec = calling_spec(tmp_path, install(HARMLESS), "a class")
    install(HARMLESS + NOISE)
    first = attrisk.run(spec, tmp_path / "run", executor="local")
    install(LEAKING + NOISE)
    again = attrisk.run(spec, tmp_path / "run", executor="local")
    assert again.summary.physical_queries == first.summary.physical_queries > 0
    assert (first.exit_status != 3, again.exit_status) == (True, 3)


def save(library, train, folder):
    inputs = train[INPUTS].astype("float32")
    if library == "lightgbm":
        LGBMClassifier(n_estimators=5, **LIGHT).fit(inputs, train.y).booster_.save_model(folder / "model.txt")
        return "model.txt"
    if library == "catboost":
        CatBoostClassifier(**CAT).fit(inputs, train.y).save_model(str(folder / "model.cbm"))
        return "model.cbm"
    graph = skl2onnx.to_onnx(LogisticRegression().fit(inputs.to_numpy(), train.y), inputs.to_numpy()[:1])
    (folder / "model.onnx").write_bytes(graph.SerializeToString())
    return "model.onnx"


@pytest.fixture
def upgrade(monkeypatch):
    """Let a library seem to have another version."""
    caches, version = (manifest.installed_versions, checkpoints._code_digest), metadata.version

    def upgrade(library):
        monkeypatch.setattr(metadata, "version", lambda name: "99" if name == library else version(name))
        for cache in caches:
            cache.cache_clear()

    yield upgrade
    upgrade(None)


@pytest.mark.parametrize(
    ("library", "other"), [("lightgbm", "catboost"), ("catboost", "onnxruntime"), ("onnxruntime", "lightgbm")]
)
def test_a_models_library_is_in_the_manifest_and_another_version_reuses_nothing(
    library, other, tmp_path, upgrade
):
    model = {"path": save(library, Population().draw(300), tmp_path), "inputs": INPUTS}
    keys = {"sensitive": "group", "attacks": ["csmia"], "membership": {"references": 2}}
    spec = write_files(tmp_path, "linear", 300, models={"model": model}, **keys)

    def run():
        summary = attrisk.run(spec, tmp_path / "run", executor="local").summary
        versions = json.loads((tmp_path / "run/manifest.json").read_text())["versions"]
        assert (versions[library], other in versions) == (metadata.version(library), False)
        return summary.physical_queries, work_in(tmp_path / "run").get("reference", 0)

    first, inputs = run(), fingerprint(load_spec(spec))
    assert first[0] > 0
    upgrade(other)
    assert run() == (0, 0)
    upgrade(library)
    assert run() == first
    assert fingerprint(load_spec(spec)) != inputs


def test_only_a_change_to_the_code_that_fits_a_reference_discards_it(tmp_path, monkeypatch, upgrade):
    source = Path(attrisk.__file__).parent
    package = shutil.copytree(source, tmp_path / "attrisk", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(checkpoints, "__file__", str(package / "store/checkpoints.py"))
    spec = write_files(tmp_path, "linear", 300, **FEWEST)

    def fits_after_editing(*files):
        for file in files:
            (package / file).write_text((package / file).read_text() + "# edited\n")
        upgrade(None)
        attrisk.run(spec, tmp_path / "run", executor="local")
        return work_in(tmp_path / "run").get("reference", 0)

    assert fits_after_editing() == 8
    assert fits_after_editing("report/terminal.py", "policy/doubts.py", "policy/gate.py") == 0
    assert fits_after_editing("references/answers.py") == 8
