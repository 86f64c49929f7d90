"""PyTorch's networks in every form, skorch's estimators, and `preprocess`."""

import copy
import pickle

import joblib
import numpy as np
import pytest
import skops.io
import skorch
import torch
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from torch import nn

import attrisk
from attrisk.core.errors import InputError
from attrisk.models.loading import load_model, model_file_digest, wrap_model
from attrisk.spec.model import ModelSpec
from tests import networks
from tests.models.conformance import INPUTS, LABEL, check_conformance, check_regressor_conformance
from tests.networks import CLASSES, EARNERS, ENCODER, FORMS, HEADS, PEOPLE, features, layers, network

NAMES = np.array(["high", "low"])
CASES = [
    (head, form)
    for head in HEADS
    for form in FORMS
    if head in ("logits", "embeddings") or form in ("live", "script")
]
NUMBERS = PEOPLE.assign(
    marital=(PEOPLE.marital == "Single") * 1, age=PEOPLE.age / 40, hours=PEOPLE.hours / 40
).drop(columns="job")


def conforms(model, probabilities, frame=PEOPLE):
    return check_conformance(model, frame, NAMES[probabilities.argmax(axis=1)], probabilities)


def from_file(file, trust=True, **keys):
    return load_model("m", ModelSpec(path=str(file), **keys), trust_pickle=trust)


def audit(model, frame=PEOPLE, **options):
    return attrisk.audit(
        model, frame, label=LABEL, sensitive="marital", attacks=["csmia"], model_options=options
    )


@pytest.mark.parametrize(("head", "form"), [*CASES, ("sigmoid", "export"), ("regressor", "export, fixed")])
def test_each_form_conforms(head, form, tmp_path):
    model, own = networks.loaded(head, form, tmp_path), networks.own_answers(head, PEOPLE)
    if head == "regressor":
        check_regressor_conformance(model, EARNERS, own)
    else:
        conforms(model, own)


@pytest.mark.parametrize(
    "wrap", [nn.DataParallel, torch.compile, lambda net: copy.deepcopy(net).double(), "program", "graph"]
)
def test_so_do_the_objects_that_stand_for_a_module(wrap):
    net = networks.evaluated("logits")
    if isinstance(wrap, str):
        program = torch.export.export(net, (torch.zeros(4, 8),))
        live = program if wrap == "program" else program.module()
    else:
        live = wrap(net)
    conforms(wrap_model("m", live, ModelSpec(preprocess=ENCODER)), networks.own_answers("logits", PEOPLE))


class Forward(nn.Module):
    """The trained networks, inside a function of the test's own."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.plain, self.embedded = map(networks.evaluated, ("logits", "embeddings"))

    def forward(self, x, twice=False):
        return self.function(self, x)


@pytest.mark.parametrize("form", ["live", "export"])
def test_a_module_may_take_one_dict_and_codes_of_any_type(form):
    def encode(frame):
        codes, numbers = networks.codes_and_numbers(frame)
        return {"numbers": numbers, "codes": codes.double()}

    net = Forward(lambda self, batch: self.embedded(batch["codes"], batch["numbers"]))
    if form == "export":
        example = {"codes": torch.zeros(3, 2).long(), "numbers": torch.zeros(3, 2)}
        net = torch.export.export(net, (example,), {"twice": False})
    conforms(wrap_model("m", net, ModelSpec(preprocess=encode)), networks.own_answers("embeddings", PEOPLE))


def test_probabilities_that_were_mixed_after_a_sigmoid_stay_probabilities():
    net = Forward(lambda self, x: self.plain(x).diff().sigmoid().expand(-1, 2) @ torch.full((2, 1), 0.5))
    conforms(wrap_model("m", net, ModelSpec(preprocess=ENCODER)), networks.own_answers("logits", PEOPLE))


@pytest.mark.parametrize(
    ("second", "outcome"),
    [
        (lambda self, x: self.plain(-x), "undecided"),
        (lambda self, x: self.plain(x).softmax(1), "met"),
        (lambda self, x: self.plain[0](x), "met"),
    ],
    ids=["another head", "the same scores", "a hidden layer"],
)
def test_a_second_answer_keeps_a_network_from_being_cleared(second, outcome):
    net = Forward(lambda self, x: (self.plain(x), second(self, x)))
    given = {"model_options": {"preprocess": ENCODER}, "policy": {"max_exposure": 0.99}, "release": "service"}
    result = attrisk.audit(net, PEOPLE, label=LABEL, sensitive="marital", **given)
    assert result.summary.policy.outcome == outcome


class Sequence(nn.Module):
    def __init__(self, is_recurrent):
        super().__init__()
        self.recurrent = nn.LSTM(4, 4, batch_first=True) if is_recurrent else None
        self.attention, self.last = (
            nn.TransformerEncoderLayer(4, 2, 8, 0.5, batch_first=True),
            nn.Linear(8, 2),
        )

    def forward(self, x):
        tokens = x.unflatten(1, (2, 4))
        return self.last((self.recurrent(tokens)[0] if self.recurrent else self.attention(tokens)).flatten(1))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_recurrent", [False, True])
def test_sequences_that_were_exported_in_training_for_one_size_of_batch(is_recurrent):
    program = torch.export.export(net := Sequence(is_recurrent), (torch.zeros(4, 8),))
    raw = wrap_model("m", program, ModelSpec(preprocess=ENCODER)).adapter.predict(PEOPLE[INPUTS][:30])
    np.testing.assert_allclose(raw.probabilities, net.eval()(features(PEOPLE[:30])).detach(), atol=1e-5)


def test_a_network_of_plain_numbers_needs_no_encoder():
    inputs = torch.tensor(NUMBERS.drop(columns=LABEL).to_numpy("float32"))
    net = networks.trained(lambda: layers(inputs=3), [inputs], CLASSES, nn.functional.cross_entropy)
    conforms(
        wrap_model("m", net, ModelSpec()),
        copy.deepcopy(net).eval()(inputs).softmax(1).detach().numpy(),
        NUMBERS,
    )


def test_one_logit_that_stays_between_0_and_1_is_still_a_logit():
    net = nn.Linear(8, 1)
    with torch.no_grad():
        net.weight.fill_(0.01), net.bias.fill_(0.5)
    raw = wrap_model("m", net, ModelSpec(preprocess=ENCODER)).adapter.predict(PEOPLE[INPUTS])
    np.testing.assert_allclose(
        raw.table(len(PEOPLE))[:, 1:], net(features(PEOPLE)).sigmoid().detach(), atol=1e-6
    )


def test_the_users_module_keeps_its_mode_its_statistics_and_the_random_state():
    net = copy.deepcopy(network("logits"))
    before, random = copy.deepcopy(net.state_dict()), torch.get_rng_state()
    audit(net, preprocess=ENCODER)
    assert all(part.training for part in net.modules())
    assert all(torch.equal(own, before[name]) for name, own in net.state_dict().items())
    assert torch.equal(random, torch.get_rng_state())


def test_an_export_in_training_mode_is_audited_in_evaluation_mode(tmp_path):
    networks.save(copy.deepcopy(network("logits")), (torch.zeros(4, 8),), "export", tmp_path / "net.pt2")
    model = from_file(tmp_path / "net.pt2", preprocess=ENCODER)
    assert "exported in training mode" in model.warnings[0]
    own = model.adapter.predict(PEOPLE[INPUTS]).table(len(PEOPLE))
    np.testing.assert_allclose(own, networks.own_answers("logits", PEOPLE), atol=1e-5)


def test_a_trace_in_training_mode_is_refused(tmp_path):
    networks.save(copy.deepcopy(network("logits")), (torch.zeros(4, 8),), "trace", tmp_path / "net.pt")
    with pytest.raises(InputError, match="traced in training mode"):
        from_file(tmp_path / "net.pt")


@pytest.mark.parametrize("form", ["export", "script", "pickle"])
def test_every_file_that_can_run_code_needs_trust(form, tmp_path):
    networks.save(networks.evaluated("logits"), (torch.zeros(4, 8),), form, file := tmp_path / "net.pt2")
    with pytest.raises(InputError, match="trust_pickle: true"):
        from_file(file, trust=False)
    file.write_bytes(file.read_bytes()[:-200])
    with pytest.raises(InputError, match="cut short or damaged"):
        from_file(file)


@pytest.mark.parametrize(("trust", "is_zip"), [(False, True), (True, True), (True, False)])
def test_a_state_dict_is_told_what_to_save(trust, is_zip, tmp_path):
    weights = network("logits").state_dict()
    for saved in (weights, {"epoch": 3, "state_dict": weights}):
        torch.save(saved, tmp_path / "net.pth", _use_new_zipfile_serialization=is_zip)
        with pytest.raises(InputError, match=r"(?s)holds only weights.*torch\.export\.save"):
            from_file(tmp_path / "net.pth", trust)
    with pytest.raises(InputError, match="It is a state dict"):
        wrap_model("m", weights, ModelSpec())


@pytest.mark.parametrize("form", ["live", "export"])
def test_a_network_without_its_encoder_is_told_of_preprocess(form, tmp_path):
    networks.save(networks.evaluated("logits"), (torch.zeros(4, 8),), "export", tmp_path / "net.pt2")
    model = network("logits") if form == "live" else torch.export.load(tmp_path / "net.pt2")
    with pytest.raises(InputError, match=r"(?s)has text there.*`preprocess`"):
        audit(model)
    with pytest.raises(
        InputError, match=r"(?s)takes 8 numbers for each record, and is given 3.*`preprocess`"
    ):
        audit(model, NUMBERS)


@pytest.mark.parametrize(
    ("encoder", "words"),
    [
        (StandardScaler(), "not fitted"),
        (nn.Linear(4, 8), "Give a fitted transformer"),
        ("absent.skops", "no file"),
        (3, "module:function"),
    ],
)
def test_what_cannot_encode_is_refused(encoder, words):
    with pytest.raises(InputError, match=words):
        audit(network("logits"), preprocess=encoder)


def test_a_pickled_encoder_needs_trust_and_names_the_model_too(tmp_path):
    estimator = MLPClassifier(random_state=0, max_iter=2_000, tol=0.01).fit(
        ENCODER.transform(PEOPLE), PEOPLE[LABEL]
    )
    skops.io.dump(estimator, tmp_path / "net.skops")
    joblib.dump(ENCODER, encoder := tmp_path / "encoder.joblib")
    with pytest.raises(InputError, match=r"encoder\.joblib is a pickle"):
        from_file(tmp_path / "net.skops", False, preprocess=encoder)
    model = from_file(tmp_path / "net.skops", preprocess=encoder)
    conforms(model, estimator.predict_proba(ENCODER.transform(PEOPLE)))
    assert [one.name for one in model.files] == ["net.skops", "encoder.joblib"]

    before = model_file_digest(model.spec)
    joblib.dump(networks.encoder_for(PEOPLE[INPUTS][:100]), encoder)
    assert from_file(tmp_path / "net.skops", preprocess=encoder).digest != model.digest
    assert model_file_digest(model.spec) != before


def test_equal_live_modules_have_one_digest():
    first, second = (wrap_model("m", copy.deepcopy(network("logits")), ModelSpec()) for _ in range(2))
    assert first.digest == second.digest != wrap_model("m", network("softmax"), ModelSpec()).digest


def test_onnx_logits_behind_an_encoder(tmp_path):
    networks.save_as_onnx(networks.evaluated("logits"), tmp_path / "net.onnx")
    model = from_file(tmp_path / "net.onnx", False, preprocess=ENCODER)
    conforms(model, networks.own_answers("logits", PEOPLE))


@pytest.mark.parametrize("kind", ["classes", "binary", "regressor"])
@pytest.mark.parametrize("is_pipeline", [False, True])
def test_skorch_conforms(kind, is_pipeline):
    net, inputs = networks.skorch_net(kind), features(PEOPLE).numpy()
    if is_pipeline:
        cast = FunctionTransformer(np.asarray, kw_args={"dtype": "float32"})
        model = wrap_model(
            "m",
            pickle.loads(pickle.dumps(make_pipeline(ENCODER, cast, net))),
            ModelSpec(classes=None if kind == "regressor" else tuple(NAMES)),
        )
    else:
        model = wrap_model(
            "m", net, ModelSpec(preprocess=ENCODER, classes=None if kind == "regressor" else tuple(NAMES))
        )
    if kind == "regressor":
        check_regressor_conformance(model, EARNERS, net.predict(inputs))
    else:
        conforms(model, net.predict_proba(inputs))


def test_a_bare_skorch_net_is_given_an_array():
    inputs = NUMBERS.drop(columns=LABEL).to_numpy("float32")
    net = skorch.NeuralNetClassifier(layers(inputs=3), **networks.SKORCH, criterion=nn.CrossEntropyLoss).fit(
        inputs, CLASSES.numpy()
    )
    conforms(wrap_model("m", net, ModelSpec(classes=tuple(NAMES))), net.predict_proba(inputs), NUMBERS)


@pytest.mark.parametrize("records", [1, 40])
@pytest.mark.parametrize("head", ["logits", "embeddings"])
def test_the_records_that_a_network_was_exported_with_are_found_and_scrubbed(head, records, tmp_path):
    example = networks.inputs_for(head, PEOPLE[:records])
    networks.save(networks.evaluated(head), example, "export, fixed", tmp_path / "net.pt2")
    encoder = networks.codes_and_numbers if head == "embeddings" else ENCODER
    given = {"label": LABEL, "sensitive": "marital", "trust_pickle": True, "executor": "local"}
    given |= {"model_options": {"preprocess": encoder}, "policy": {"max_exposure": 0.99}}
    result = attrisk.harden(tmp_path / "net.pt2", PEOPLE, out=tmp_path / "out", **given)

    assert [(one.limit, one.outcome) for one in result.summary.before if one.analysis == "file"] == [
        ("max_stored_records", "breached")
    ]
    assert result.summary.outcome == "hardened"
    new = torch.export.load(tmp_path / "out" / "model.pt2")
    assert not any(one.any() for one in new.example_inputs[0])
    assert torch.equal(new.module()(*example), networks.evaluated(head)(*example))


class Remembering(nn.Module):
    def __init__(self, is_buffer):
        super().__init__()
        self.layers = networks.evaluated("logits")
        if is_buffer:
            self.register_buffer("seen", features(PEOPLE[:50]))
        else:
            self.seen = features(PEOPLE[:50])

    def forward(self, x):
        return self.layers(x) + 0 * self.seen.sum()


@pytest.mark.parametrize("form", ["export", "script", "trace", "pickle"])
@pytest.mark.parametrize("is_buffer", [False, True, None])
def test_records_are_found_wherever_a_file_keeps_them(form, is_buffer, tmp_path):
    net = networks.evaluated("logits") if is_buffer is None else Remembering(is_buffer).eval()
    networks.save(net, (torch.zeros(4, 8),), form, tmp_path / "net.pt2")
    given = {"label": LABEL, "sensitive": "marital", "attacks": ["csmia"], "trust_pickle": True}
    result = attrisk.audit(tmp_path / "net.pt2", PEOPLE, model_options={"preprocess": ENCODER}, **given)
    assert [one.kind for one in result.summary.stored_in_models] == ([] if is_buffer is None else ["records"])


class Viewing(nn.Module):
    def __init__(self, part):
        super().__init__()
        self.layers, self.part = networks.evaluated("logits"), nn.Parameter(part)

    def forward(self, x):
        return self.layers(x) + 0 * self.part.sum()


@pytest.mark.parametrize("form", ["export", "script", "pickle"])
def test_a_view_of_the_training_tensor_is_saved_with_all_of_it_until_that_is_scrubbed(form, tmp_path):
    everybody = features(PEOPLE)
    everybody[:3] = 0  # so that the view itself holds nobody
    networks.save(Viewing(everybody[:2]).eval(), (torch.zeros(4, 8),), form, file := tmp_path / "net.pt2")
    given = {"label": LABEL, "sensitive": "marital", "trust_pickle": True, "executor": "local"}
    given |= {"model_options": {"preprocess": ENCODER}, "policy": {"max_exposure": 0.99}}
    result = attrisk.harden(file, PEOPLE, out=tmp_path / "out", **given)

    (found,) = attrisk.load(tmp_path / "out/before").summary.stored_in_models
    assert (found.kind, result.summary.outcome) == ("records", "hardened")
    assert found.count == len(PEOPLE[3:].drop_duplicates(INPUTS))
    somebody = everybody[300].numpy().tobytes()
    assert somebody in file.read_bytes()
    assert somebody not in (tmp_path / "out/model.pt2").read_bytes()


def test_a_view_of_a_tensor_in_which_no_record_is_recognised_leaves_the_file_undecided():
    network = Viewing(torch.randn(900, 8, generator=torch.Generator().manual_seed(0))[:2]).eval()
    given = {"label": LABEL, "sensitive": "marital", "executor": "local", "policy": {"max_exposure": 0.99}}
    result = attrisk.audit(network, PEOPLE, model_options={"preprocess": ENCODER}, **given)
    assert [one.kind for one in result.summary.stored_in_models] == ["unread"]
    assert result.summary.policy.outcome == "undecided"


def test_a_hidden_layer_as_wide_as_the_table_is_long_holds_no_records():
    wide = networks.trained(
        lambda: layers(width=len(PEOPLE)), [features(PEOPLE)], CLASSES, nn.functional.cross_entropy, 20, 0.003
    )
    assert audit(wide, preprocess=ENCODER).summary.stored_in_models == ()
