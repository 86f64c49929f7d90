"""The look-up for networks gives brute force's answers, or stands down and says why."""

import itertools

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from skl2onnx import to_onnx
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import RandomForestClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from torch import nn

import attrisk
from attrisk.core.errors import RunError
from attrisk.models.preprocess import preprocessed
from attrisk.models.pytorch import adapter as pytorch_adapter
from attrisk.models.pytorch import network as pytorch_network
from attrisk.queries.method_choice import Method
from attrisk.queries.shortcuts import tensors
from attrisk.spec.model import Resources
from tests import networks
from tests.models.conformance import INPUTS, LABEL
from tests.networks import ENCODER, FORMS, PEOPLE
from tests.queries.scenes import Scene, assert_tallies, every_answer, fitted, one_hot, people

pytestmark = pytest.mark.filterwarnings("ignore")

FRAME = people(classes=3, candidates=3)
X = FRAME.drop(columns="label")
WIDE = networks.encoder_for(X)


def random_network(*more, outputs=3, width=12, inputs=14):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), *more, nn.Linear(width, outputs)).eval()


def asked(network, encode=WIDE.transform):
    return lambda frame: network(torch.tensor(encode(frame), dtype=torch.float32)).softmax(1).detach()


def tallied(scene, *unknown, records=40, sigma=None):
    plan = scene.plan(*unknown)
    assert (plan.strategy.method, plan.notes) == (Method.TENSORS, ())
    tallier = plan.strategy.tallier(scene.target)
    tallies = tallier.tally(scene.records(records), sigma)[0]
    assert tallier.querier.obstacle is None  # or the model itself would have answered, unseen
    return tallies


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(12, 12)

    def forward(self, x):
        return x + self.inner(x)


class Branching(nn.Module):
    """It goes one way for the first few records, and another for others."""

    def forward(self, x):
        return torch.stack([row if row[0] > 0.2 else -row for row in x])


@pytest.mark.parametrize("middle", [nn.Identity, nn.Tanh, lambda: nn.LayerNorm(12), Residual, Branching])
@pytest.mark.parametrize("encoder", [WIDE, WIDE.transform], ids=["traced", "tried"])
def test_tallies_equal_brute_force(middle, encoder):
    network = random_network(middle())
    scene = Scene(preprocessed(encoder, network), FRAME)
    for unknown in ((), ("age", "job")):
        assert_tallies(
            tallied(scene, *unknown, records=10),
            every_answer(asked(network), FRAME, unknown, records=10),
            1e-6,
        )


@pytest.mark.parametrize("form", FORMS)
def test_a_first_linear_layer_is_applied_to_each_part_once(form, tmp_path):
    adapter = networks.loaded("logits", form, tmp_path).adapter
    encoded = adapter.encoded(PEOPLE[INPUTS])
    assert adapter.network(encoded).entered(encoded).shape == (len(PEOPLE), 16)


@pytest.mark.parametrize("activation", ["relu", "tanh", "logistic", "identity"])
@pytest.mark.parametrize("classes", [2, 3])
def test_so_do_those_of_scikit_learns_network(activation, classes):
    frame = people(classes=classes)
    model = fitted(one_hot(MLPClassifier((9, 5), activation, max_iter=30), sparse=classes == 2), frame)
    brute = every_answer(model.predict_proba, frame, ("age", "job"), records=40)
    assert_tallies(tallied(Scene(model, frame), "age", "job"), brute, 1e-6)


def test_a_tie_in_single_precision_is_settled_by_the_model():
    frame = people()
    model = fitted(one_hot(MLPClassifier((9,), max_iter=30)), frame)
    model[-1].coefs_[-1] *= 1e-9
    model[-1].intercepts_[-1] *= 1e-9
    model[-1].coefs_[0][:, :2], model[-1].intercepts_[0][:2] = 0, 1
    model[-1].coefs_[-1][:2] = [[1], [-1]]  # which swamp the rest, and then cancel out
    brute = every_answer(model.predict_proba, frame, ("age", "job"), records=40)
    assert 0.05 < brute.argmax(axis=3).mean() < 0.95
    assert_tallies(tallied(Scene(model, frame), "age", "job"), brute, 1e-6)


@pytest.mark.parametrize(
    "estimator", [MLPClassifier((9,), max_iter=30), RandomForestClassifier(5, min_samples_leaf=9)]
)
def test_so_do_those_of_an_onnx_graph_with_its_encoders(estimator):
    frame = FRAME.astype({"age": "float32", "gain": "float32"}).assign(label=FRAME.label.map("c{}".format))
    graph = to_onnx(fitted(one_hot(estimator), frame), frame.drop(columns="label")[:1])
    scene = Scene(graph, frame)
    own = scene.plan("age", "job", shortcuts=False).strategy.tallier(scene.target).tally(scene.records(40))[0]
    ours = tallied(scene, "age", "job")
    assert ours.is_close(own)
    session = onnxruntime.InferenceSession(graph.SerializeToString())

    def served(queries):
        return pd.DataFrame(session.run(None, {name: queries[[name]].to_numpy() for name in queries})[1])

    assert_tallies(ours, every_answer(served, frame, ("age", "job"), records=40), 1e-6)


@pytest.mark.parametrize("library", ["pytorch", "scikit-learn", "transformed"])
def test_a_regressors_tallies_equal_their_definition(library):
    frame = FRAME.assign(label=np.random.default_rng(0).lognormal(size=len(FRAME)))
    if library == "pytorch":
        model = preprocessed(WIDE, network := random_network(outputs=1))
        predict = lambda queries: network(networks.features(queries, WIDE)).detach()  # noqa: E731
    else:
        model = one_hot(MLPRegressor(hidden_layer_sizes=(9,), max_iter=30))
        model = fitted(
            TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp)
            if library == "transformed"
            else model,
            frame,
        )
        predict = lambda queries: model.predict(queries)[:, None]  # noqa: E731
    answers = every_answer(predict, frame, ("age", "job"), records=40)[..., 0]
    errors = (answers - frame.label.to_numpy()[:40, None, None]) / 0.7
    tallies = tallied(Scene(model, frame), "age", "job", sigma=0.7)
    np.testing.assert_allclose(tallies.mean, answers.mean(axis=2), atol=1e-5)
    np.testing.assert_allclose(tallies.share_near, (np.abs(errors) <= 1).mean(axis=2))
    density = np.exp(-(errors**2) / 2).mean(axis=2)
    np.testing.assert_allclose(tallies.distance, 0.7 * np.sqrt(-2 * np.log(density)), atol=1e-4)


def with_feature(feature):
    return lambda frame: np.column_stack([WIDE.transform(frame), feature(frame)])


def test_an_encoder_that_mixes_columns_is_left_to_the_model():
    encode = with_feature(lambda frame: frame.age * frame.gain)
    plan = Scene(preprocessed(encode, random_network(inputs=15)), FRAME).plan("age", "job")
    assert plan.strategy.method is Method.PLAIN
    assert "mixes a column that is tried with others" in plan.notes[0]


def test_so_is_a_mixture_that_only_one_record_shows():
    frame = people(classes=3, candidates=3, records=3_000).assign(gain=np.linspace(0, 2, 3_000))
    rare = frame.gain[1_234]
    encode = with_feature(lambda own: 9 * ((own.gain == rare) & (own.job == "job4")))
    scene = Scene(preprocessed(encode, network := random_network(inputs=15)), frame)
    plan = scene.plan("age", "job")
    assert plan.strategy.method is Method.TENSORS  # the self-check did not meet that record
    tallies = plan.strategy.tallier(scene.target).tally(scene.records().take(slice(1_230, 1_240)))[0]
    brute = every_answer(asked(network, encode), frame, ("age", "job"), records=1_240)[1_230:]
    assert_tallies(tallies, brute, 1e-6)


def test_a_shortcut_that_differs_from_the_model_stands_down(monkeypatch):
    scene = Scene(preprocessed(WIDE, random_network()), FRAME)
    run = tensors.TensorQuerier._run
    monkeypatch.setattr(
        tensors.TensorQuerier, "_run", lambda self, known, variants: run(self, known * 1.01, variants)
    )
    plan = scene.plan("age")
    assert (plan.strategy.method, "answers differed" in plan.notes[0]) == (Method.PLAIN, True)


class Cramped(nn.Module):
    def __init__(self, network, room):
        super().__init__()
        self.network, self.room = network, room

    def forward(self, x):
        if len(x) > self.room:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return self.network(x + 0)


@pytest.mark.parametrize("room", [5, 100])
def test_running_out_of_memory_shrinks_the_batch(room):
    scene = Scene(preprocessed(WIDE, Cramped(network := random_network(), room)), FRAME)
    scene.target.network(scene.records(1)).batch = 4_096  # as in a new worker
    brute = every_answer(asked(network), FRAME, ("age", "job"), records=40)
    assert_tallies(tallied(scene, "age", "job"), brute, 1e-6)
    assert room / 2 < scene.target.network(scene.records(1)).batch <= room


def test_no_room_for_one_query_is_an_error_that_says_so():
    scene = Scene(preprocessed(WIDE, Cramped(random_network(), 100)), FRAME)
    scene.target.network(scene.records(1)).module.room = 0
    with pytest.raises(RunError, match="no memory left for it, even for one query"):
        scene.target.query(scene.records())


class Apart(torch.Tensor):
    """Stands in for a GPU's tensor: it mixes with no array or other tensor, and counts what comes back."""

    brought_back = 0

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), keywords=None):
        given = torch.utils._pytree.tree_leaves((arguments, keywords))
        is_near = (isinstance(one, np.ndarray) or type(one) is torch.Tensor for one in given)
        assert function not in (torch.Tensor.numpy, torch.Tensor.__array__)
        assert not any(is_near)
        result = super().__torch_function__(function, types, arguments, keywords)
        if function is torch.Tensor.cpu:
            cls.brought_back += result.numel()
            return result.as_subclass(torch.Tensor)
        return result


@pytest.mark.parametrize("outputs", [1, 3])
def test_only_the_tallies_come_back_from_the_device(outputs, monkeypatch):
    frame = FRAME.assign(label=np.random.default_rng(0).lognormal(size=len(FRAME))) if outputs == 1 else FRAME
    scene = Scene(preprocessed(WIDE, random_network(Residual(), outputs=outputs)), frame)
    plan, records = scene.plan("age", "job"), scene.records(40)
    here = plan.strategy.tallier(scene.target).tally(records, 0.7)[0]

    as_tensor, to_device = torch.as_tensor, pytorch_network.as_tensor
    monkeypatch.setattr(pytorch_adapter, "unit_device", lambda: "cpu:0")
    monkeypatch.setattr(pytorch_network, "as_tensor", lambda *given: to_device(*given).as_subclass(Apart))
    monkeypatch.setattr(torch, "as_tensor", lambda array, device: as_tensor(array).as_subclass(Apart))
    tallier = plan.strategy.tallier(scene.target)
    monkeypatch.setattr(Apart, "brought_back", 0)
    there = tallier.tally(records, 0.7)[0]

    assert (tallier.querier.network.is_on_gpu, tallier.querier.obstacle) == (True, None)
    assert there.is_close(here)
    assert 0 < Apart.brought_back <= 40 * 3 * 9


def test_the_budget_counts_a_networks_real_cost():
    def points(width, **resources):
        scene = Scene(preprocessed(WIDE, random_network(nn.Linear(width, width), width=width)), FRAME)
        spec = scene.target.model.spec.model_copy(update={"resources": Resources(**resources)})
        object.__setattr__(scene.target.model, "spec", spec)
        return scene.plan("age", "gain", "job", budget=900).points

    whole = 7 * 5 * 6  # for each of 3 towns and 3 candidates, which the budget covers less than half of
    assert points(12) == points(400, gpus=1) == whole
    assert points(400) < 900 / 9 / 4


def test_the_shard_size_changes_no_bit(tmp_path):
    scene = Scene(
        preprocessed(WIDE, random_network(width=64)), FRAME.assign(gain=np.linspace(0, 3, len(FRAME)))
    )
    logs = []
    for rows in (65_536, 37):
        scene.run(tmp_path / str(rows), plan := scene.plan(shard_rows=rows))
        logs.append(scene.read(tmp_path / str(rows), plan).tallies.probability)
    np.testing.assert_array_equal(*logs)


def brute_csmia(probabilities, unknown):
    """Each record's guess by the paper's definition, and whether it is free of ties."""
    frame = PEOPLE.drop(columns=LABEL).assign(label=0)
    answers = every_answer(lambda queries: probabilities(queries[INPUTS]), frame, unknown, secret="marital")
    is_right = answers.argmax(axis=3) == (PEOPLE[LABEL] == "low").to_numpy()[:, None, None]
    counts, confidence = is_right.sum(axis=2), answers.max(axis=3)
    sums = np.where(counts.any(axis=1)[:, None], (confidence * is_right).sum(axis=2), -confidence.sum(axis=2))
    is_counted = counts[:, 0] != counts[:, 1]
    guesses = np.where(is_counted, counts.argmax(axis=1), sums.argmax(axis=1))
    is_clear = (confidence > 0.5 + 1e-5).all(axis=(1, 2))
    return np.array(["Married", "Single"])[guesses], is_clear & (is_counted | (np.ptp(sums, axis=1) > 1e-4))


@pytest.mark.parametrize(
    ("head", "form"),
    [
        *itertools.product(["logits", "embeddings"], FORMS),
        ("one logit", "live"),
        ("sigmoid", "script"),
        ("logits", "onnx"),
        ("logits", "skorch"),
    ],
)
def test_csmia_equals_brute_force_on_every_untied_record(head, form, tmp_path):
    options = {"preprocess": networks.codes_and_numbers if head == "embeddings" else ENCODER}
    probabilities = lambda frame: networks.own_answers(head, frame)  # noqa: E731
    if form == "skorch":
        model, options["classes"] = networks.skorch_net("classes"), ["high", "low"]
        probabilities = lambda frame: model.module_.eval()(networks.features(frame)).detach()  # noqa: E731
    elif form == "onnx":
        networks.save_as_onnx(networks.evaluated(head), model := tmp_path / "net.onnx")
    else:
        model = networks.network(head) if form == "live" else networks.loaded(head, form, tmp_path).spec.path
    settings = {"attacks": ["csmia"], "unknown": [["age", "job"]], "trust_pickle": True, "executor": "local"}
    result = attrisk.audit(model, PEOPLE, label=LABEL, sensitive="marital", model_options=options, **settings)

    assert not [note for note in result.summary.warnings if "slower path" in note]
    guesses = pd.read_parquet(f"{result.folder}/guesses")
    for unknown in ((), ("age", "job")):
        expected, is_untied = brute_csmia(probabilities, unknown)
        own = guesses[(guesses.attack == "csmia") & (guesses.unknown == "+".join(unknown))].sort_values("row")
        assert is_untied.mean() > 0.7
        assert list(own.guess[is_untied]) == list(expected[is_untied])
