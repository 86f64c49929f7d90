"""Membership and hardening of networks: fresh weights, ladders, and files like the original's."""

import shutil
from pathlib import Path

import joblib
import numpy as np
import pytest
import skops.io
import skorch
import torch
import yaml
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, TargetEncoder
from torch import nn

import attrisk
from attrisk.core.errors import InputError
from attrisk.models.kinds import adapt
from attrisk.models.recipe import NoRecipe, TrainingData
from tests import examples, networks
from tests.hardening import training
from tests.hardening.support import harden, patients
from tests.support import ROOT, status_of

pytestmark = pytest.mark.filterwarnings("ignore")


def noisy(count, seed):
    """Patients with columns of noise, by which a network can tell each of them apart."""
    noise = np.random.default_rng(seed + 9).normal(size=(8, count)).round(2)
    return patients(count, seed).assign(**{f"x{place}": one for place, one in enumerate(noise)})


TRAIN, HOLDOUT = noisy(1_200, 0), noisy(1_200, 1)
X, Y = TRAIN.drop(columns="ill"), TRAIN.ill
ENCODER, NETWORK = training.fit(X, Y, 5, {})
QUICK = {"policy": {"max_membership": 0.05}, "membership": {"references": 4}, "budget": 4}


def auc(probabilities):
    return roc_auc_score(HOLDOUT.ill, probabilities[:, 1])


def served(encoder, network, frame=HOLDOUT):
    return network(networks.features(frame, encoder)).softmax(1).detach().numpy()


@pytest.mark.parametrize(
    "form", ["export", *(pytest.param(one, marks=pytest.mark.slow) for one in ("script", "pickle"))]
)
def test_a_network_goes_from_init_to_a_hardened_file(form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "net.pt2" if form == "export" else "net.pt"
    networks.save(NETWORK, (torch.zeros(2, NETWORK[0].in_features),), form, Path(name))
    skops.io.dump(ENCODER, "encoder.skops")
    shutil.copy(training.__file__, f"training_{form}.py")
    TRAIN.to_csv("train.csv", index=False), HOLDOUT.to_csv("holdout.csv", index=False)
    given = [
        "--model",
        name,
        "--preprocess",
        "encoder.skops",
        "--trainer",
        f"training_{form}:fit",
        "--trust-pickle",
    ]
    assert status_of("init", "train.csv", "--holdout", "holdout.csv", "--label", "ill", *given) == 0
    spec = yaml.safe_load(Path("audit.yaml").read_text())
    assert spec["policy"]["max_membership"] == 0.05
    Path("audit.yaml").write_text(
        yaml.safe_dump(
            spec
            | {
                "membership": {"references": 4},
                "harden": {"budget": 4},
                "policy": QUICK["policy"],
                "sensitive": [],
            }
        )
    )

    assert status_of("harden", "audit.yaml", "--out", "out", "--executor", "local") == 0
    summary = attrisk.load("out/before").summary
    assert (summary.policy.outcome, summary.recipes[0].proof) == ("breached", "alike")
    new = yaml.safe_load(Path("out/audit.yaml").read_text())["models"]["net"]
    assert (new["path"], new["preprocess"]) == ("model" + Path(name).suffix, "preprocess.skops")
    assert new["settings"]["weight_decay"] > 0
    load = {"export": lambda file: torch.export.load(file).module(), "script": networks._serialization.load}
    network = load.get(form, lambda file: torch.load(file, weights_only=False))(f"out/{new['path']}")
    encoder = skops.io.load(
        "out/preprocess.skops", trusted=skops.io.get_untrusted_types(file="out/preprocess.skops")
    )
    assert auc(served(encoder, network)) > auc(served(ENCODER, NETWORK))
    assert status_of("run", "out/audit.yaml", "--out", "again", "--executor", "local") == 0


@pytest.mark.slow
def test_the_manuals_trainer_gives_a_pair_that_can_be_hardened():
    exec(examples.BLOCK.search((ROOT / "docs/networks.md").read_text())[4], names := {})
    encoder, network = names["fit"](X, Y, 0, {})
    options = {"preprocess": encoder, "trainer": names["fit"], "settings": {"epochs": 100}}
    result = harden(network, TRAIN, HOLDOUT, model_options=options, **QUICK)
    assert result.summary.outcome == "hardened"
    assert {"weight_decay": 0.003, "epochs": 50} in [one.settings for one in result.summary.candidates]
    assert auc(served(*result.model)) > auc(served(encoder, network))


def test_a_trainer_may_return_the_bare_network():
    def fit(X, y, seed, settings):
        return training.fit_behind(ENCODER, X, y, seed, settings)

    result = harden(NETWORK, TRAIN, HOLDOUT, model_options={"preprocess": ENCODER, "trainer": fit}, **QUICK)
    assert result.summary.outcome == "hardened"
    assert auc(served(*result.model)) > auc(served(ENCODER, NETWORK))


def test_but_not_behind_an_encoder_that_knows_the_members_labels():
    encoder = make_column_transformer((TargetEncoder(), ["smoker", "ward"]), remainder="passthrough").fit(
        X, Y
    )

    def fit(X, y, seed):
        return training.fit_behind(encoder, X, y, seed, {"weight_decay": 0.01})

    with pytest.raises(InputError, match=r"TargetEncoder of its `preprocess` knows the members' labels"):
        harden(fit(X, Y, 0), TRAIN, HOLDOUT, model_options={"preprocess": encoder, "trainer": fit}, **QUICK)


def test_nor_behind_a_function_without_a_holdout():
    def fit(X, y, seed):
        return training.fit_behind(ENCODER, X, y, seed, {})

    options = {"preprocess": ENCODER.transform, "trainer": fit}
    with pytest.raises(InputError, match="may know the members' labels, which only a holdout shows"):
        attrisk.audit(NETWORK, TRAIN, label="ill", model_options=options, policy=QUICK["policy"])


@pytest.mark.slow
def test_a_guarantee_takes_the_place_of_a_network_and_its_encoder(tmp_path):
    train = noisy(4_000, 0)
    encoder, network = training.fit(train.drop(columns="ill"), train.ill, 0, {"epochs": 10})
    torch.save(network, tmp_path / "net.pt")
    skops.io.dump(encoder, tmp_path / "encoder.skops")
    given = {
        "model_options": {"preprocess": tmp_path / "encoder.skops"},
        "trust_pickle": True,
        "guarantee": True,
    }
    result = harden(
        tmp_path / "net.pt",
        train,
        HOLDOUT,
        out=tmp_path / "out",
        policy={"max_membership": 0.2},
        max_recall_loss=1,
        **given,
    )
    assert result.summary.model_file == "model.joblib"
    assert auc(joblib.load(tmp_path / "out/model.joblib").predict_proba(HOLDOUT.drop(columns="ill"))) > 0.6


def test_a_trainer_that_ignores_weight_decay_is_told_so():
    def fit(X, y, seed, settings):
        return training.fit(X, y, seed, {})

    result = harden(NETWORK, TRAIN, HOLDOUT, model_options={"preprocess": ENCODER, "trainer": fit}, **QUICK)
    assert result.summary.outcome == "none"
    assert any('settings.get("weight_decay", 0)' in one for one in result.summary.obstacles)


def telling(frame):
    return frame.assign(ill=np.where(frame.x0 > -0.5, frame.smoker == "yes", frame.age > 50).astype(int))


EXPOSED = {"sensitive": "smoker", "policy": {"max_exposure": 0.45}, "release": "service"}


def test_listed_settings_are_combined_with_a_dropped_column():
    def fit(X, y, seed, settings):
        return training.fit(X, y, seed, {"weight_decay": settings.get("penalty", 0)})

    train, holdout = telling(TRAIN), telling(HOLDOUT)
    encoder, network = fit(X, train.ill, 5, {})
    options = {"model_options": {"preprocess": encoder, "trainer": fit}, "max_recall_loss": 1}
    result = harden(
        network, train, holdout, candidates=[{"settings": {"penalty": 0.01}}], **options, **EXPOSED
    )
    assert result.summary.last.candidate == "penalty=0.01, without 'smoker'"
    assert "smoker" not in result.model[0].feature_names_in_


class Wide(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(15, 64), nn.Linear(64, 2)

    def forward(self, x):
        return self.last(self.first(x).relu())


def in_one_batch(dataset, **_):
    """Stand in for the data loader, which fetches the records one by one."""
    return [dataset[:]]


def skorch_pipeline(module, labels=Y, **settings):
    torch.manual_seed(0)
    for layer in module.children() if isinstance(module, Wide) else ():
        layer.reset_parameters()
    own = networks.SKORCH | {"criterion": nn.CrossEntropyLoss, "max_epochs": 60, "batch_size": -1} | settings
    cast = FunctionTransformer(np.asarray, kw_args={"dtype": "float32"})
    steps = (
        networks.encoder_for(X),
        cast,
        skorch.NeuralNetClassifier(module, iterator_train=in_one_batch, **own),
    )
    return make_pipeline(*steps).fit(X, labels.to_numpy())


@pytest.mark.parametrize("module", [Wide, Wide()], ids=["class", "instance"])
def test_each_copy_of_a_skorch_net_starts_from_fresh_weights(module):
    model = skorch_pipeline(module)
    before = model.predict_proba(X)
    recipe = adapt(model).recipe().with_settings({"neuralnetclassifier__max_epochs": 1})
    others = TrainingData(HOLDOUT.drop(columns="ill"), HOLDOUT.ill.to_numpy())
    first, again, second = (recipe.fit(others, seed).predict_proba(X) for seed in (1, 1, 2))
    assert roc_auc_score(Y, first[:, 1]) < 0.8 < 0.95 < roc_auc_score(Y, before[:, 1])
    assert np.array_equal(first, again) and not np.allclose(first, second)  # noqa: PT018
    assert np.array_equal(model.predict_proba(X), before)


def test_weights_that_no_layer_resets_leave_no_recipe():
    (module := Wide()).extra = nn.Parameter(torch.ones(2))
    with pytest.raises(NoRecipe, match="no layer resets"):
        adapt(skorch_pipeline(module, max_epochs=1)).recipe()


def test_the_ladders_raise_the_weight_decay_and_cut_the_epochs():
    perceptron = make_pipeline(networks.encoder_for(X), MLPClassifier((4,), max_iter=40)).fit(X, Y)
    assert adapt(perceptron).recipe().ladder(1_000)[2] == {
        "mlpclassifier__alpha": 0.1,
        "mlpclassifier__max_iter": 20,
    }
    rung = adapt(skorch_pipeline(Wide, max_epochs=4)).recipe().ladder(1_000)[2]
    assert rung == {
        "neuralnetclassifier__optimizer__weight_decay": 0.003,
        "neuralnetclassifier__max_epochs": 2,
    }


@pytest.mark.slow
def test_a_skorch_net_is_hardened_and_its_lines_give_the_same(tmp_path):
    model = skorch_pipeline(Wide)
    joblib.dump(model[-1], tmp_path / "net.joblib")
    given = {"model_options": {"preprocess": model[0]}, "trust_pickle": True, "out": tmp_path / "out"}
    result = harden(tmp_path / "net.joblib", TRAIN, HOLDOUT, **given, **QUICK)
    assert result.summary.outcome == "hardened"
    assert b"attrisk" not in (tmp_path / "out/model.joblib").read_bytes()
    encoder, net = (joblib.load(tmp_path / f"out/{name}.joblib") for name in ("preprocess", "model"))
    new = auc(net.predict_proba(networks.features(HOLDOUT, encoder).numpy()))
    assert new > auc(model.predict_proba(HOLDOUT))

    exec("\n".join(result.summary.code), names := {"model": clone(model[-1]), "preprocess": clone(model[0])})
    assert auc(names["model"].fit(X, Y.to_numpy()).predict_proba(HOLDOUT)) == pytest.approx(new, abs=0.02)


@pytest.mark.parametrize("module", [Wide, Wide()], ids=["class", "instance"])
def test_a_skorch_net_without_a_column_gets_a_narrower_first_layer(module):
    train, holdout = telling(TRAIN), telling(HOLDOUT)
    result = harden(
        skorch_pipeline(module, train.ill, max_epochs=20), train, holdout, max_recall_loss=1, **EXPOSED
    )
    assert "without 'smoker'" in result.summary.last.candidate
    assert result.model[-1].module_.first.in_features == 13


def test_a_trainers_networks_come_back_from_rays_workers(shared_ray):
    def fit(X, y, seed, settings):
        encoder, network = training.fit(X, y, seed, settings)
        return encoder, networks._script.script(network)

    options = {
        "model_options": {"preprocess": ENCODER, "trainer": fit},
        "sensitive": "smoker",
        "unknown": [["ward"]],
        "attacks": ["csmia"],
    }
    here, there = (
        harden(NETWORK, TRAIN, HOLDOUT, executor=kind, **options, **QUICK) for kind in ("local", "ray")
    )
    assert there.summary.outcome == "hardened"
    assert there.summary.confirmations == here.summary.confirmations
