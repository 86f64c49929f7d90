"""Small PyTorch networks on the conformance suite's people, in each form in which users have them."""

import functools
import warnings

import numpy as np
import onnx
import pandas as pd
import skops.io
import skorch
import torch
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn
from torch.jit import _script, _serialization, _trace

from attrisk.models.loading import load_model, wrap_model
from attrisk.spec.model import ModelSpec
from tests.models.conformance import INPUTS, LABEL, earners, people

PEOPLE, EARNERS = people(), earners()
JOBS = ["clerk", "farmer", "nurse", "pilot"]


def encoder_for(frame):
    texts = list(frame.select_dtypes(exclude="number"))
    encode = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_column_transformer((encode, texts), remainder=StandardScaler()).fit(frame)


ENCODER = encoder_for(PEOPLE[INPUTS])


def features(frame, encoder=ENCODER):
    return torch.tensor(encoder.transform(frame), dtype=torch.float32)


def codes_and_numbers(frame):
    """An encoder as people write one for embeddings."""
    codes = np.column_stack([frame["marital"] == "Single", pd.Index(JOBS).get_indexer(frame["job"])])
    return torch.tensor(codes), ((frame[["age", "hours"]] - 45) / 15).to_numpy("float32")


class Embedded(nn.Module):
    def __init__(self):
        super().__init__()
        self.marital, self.job = nn.Embedding(2, 2), nn.Embedding(4, 3)
        self.layers = nn.Sequential(nn.Linear(7, 16), nn.GELU(), nn.Linear(16, 2))

    def forward(self, codes, numbers):
        return self.layers(torch.cat([self.marital(codes[:, 0]), self.job(codes[:, 1]), numbers], 1))


class Squeezed(nn.Module):
    """One number for each record, and the hidden layer beside it."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(8, 16), nn.Linear(16, 1)

    def forward(self, x):
        hidden = torch.tanh(self.first(x))
        return self.last(hidden).view(-1), hidden


def layers(outputs=2, *last, inputs=8, width=16):
    hidden = nn.Linear(inputs, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.2)
    return nn.Sequential(*hidden, nn.Linear(width, outputs), *last)


def trained(make, inputs, labels, loss, steps=150, rate=0.03, weight_decay=0, seed=0):
    """Train on whole batches. It is left in training mode, as people leave it."""
    torch.manual_seed(seed)
    network = make()
    optimiser = torch.optim.Adam(network.parameters(), rate, weight_decay=weight_decay)
    for _ in range(steps):
        optimiser.zero_grad()
        output = network(*inputs)
        loss(output[0] if isinstance(output, tuple) else output, labels).backward()
        optimiser.step()
    return network


CLASSES = torch.tensor((PEOPLE[LABEL] == "low").to_numpy()).long()
_F = nn.functional


def _two(probabilities):
    return torch.stack([1 - probabilities.ravel(), probabilities.ravel()], 1)


HEADS = {
    "logits": (layers, _F.cross_entropy, lambda out: out.softmax(1)),
    "softmax": (lambda: layers(2, nn.Softmax(1)), lambda out, y: _F.nll_loss(out.log(), y), lambda out: out),
    "log-softmax": (lambda: layers(2, nn.LogSoftmax(1)), _F.nll_loss, torch.exp),
    "sigmoid": (
        lambda: layers(1, nn.Sigmoid()),
        lambda out, y: _F.binary_cross_entropy(out[:, 0], y.float()),
        _two,
    ),
    "one logit": (
        Squeezed,
        lambda out, y: _F.binary_cross_entropy_with_logits(out, y.float()),
        lambda out: _two(out[0].sigmoid()),
    ),
    "embeddings": (Embedded, _F.cross_entropy, lambda out: out.softmax(1)),
    "regressor": (lambda: layers(1), lambda out, y: _F.mse_loss(out[:, 0], y), lambda out: out[:, 0]),
}
"""How each is made and trained, and how its owner reads its output."""


def inputs_for(head, frame):
    return (
        tuple(map(torch.as_tensor, codes_and_numbers(frame))) if head == "embeddings" else (features(frame),)
    )


@functools.cache
def network(head):
    make, loss, _ = HEADS[head]
    labels = torch.tensor(EARNERS[LABEL].to_numpy("float32")) if head == "regressor" else CLASSES
    return trained(make, inputs_for(head, PEOPLE), labels, loss, rate=0.3 if head == "regressor" else 0.03)


def evaluated(head):
    copy = HEADS[head][0]()
    copy.load_state_dict(network(head).state_dict())
    return copy.eval()


def own_answers(head, frame):
    with torch.no_grad():
        return HEADS[head][2](evaluated(head)(*inputs_for(head, frame))).double().numpy()


def save(module, example, form, file):
    """Save a module as its owner would."""
    with warnings.catch_warnings(action="ignore"):
        if form.startswith("export"):
            batch = torch.export.Dim("batch", max=50 if form == "export, bounded" else None)
            shapes = None if form == "export, fixed" else [{0: batch}] * len(example)
            torch.export.save(torch.export.export(module, example, dynamic_shapes=shapes), file)
        elif form == "pickle":
            torch.save(module, file)
        else:
            script = _script.script(module) if form == "script" else _trace.trace(module, example)
            _serialization.save(script, str(file))


FORMS = ("live", "export", "export, fixed", "export, bounded", "script", "trace", "pickle")


def loaded(head, form, folder):
    """Load a network as an audit does, with its encoder as a file, an object or a function."""
    keys = (
        {"inputs": INPUTS, "preprocess": "tests.networks:codes_and_numbers"} if head == "embeddings" else {}
    )
    if form == "live":
        return wrap_model("m", network(head), ModelSpec(**{"preprocess": ENCODER} | keys))
    file = folder / ("net.pt2" if form.startswith("export") else "net.pt")
    module = network(head) if form in ("script", "pickle") else evaluated(head)
    save(module, tuple(map(torch.zeros_like, inputs_for(head, PEOPLE[:7]))), form, file)
    skops.io.dump(ENCODER, folder / "encoder.skops")
    spec = ModelSpec(path=str(file), **{"preprocess": str(folder / "encoder.skops")} | keys)
    return load_model("m", spec, trust_pickle=True)


def save_as_onnx(module, file):
    """Write `layers` as the graph that PyTorch's exporter gives, which needs a library of its own."""
    first, norm, *_, last = module
    weights = [
        first.weight,
        first.bias,
        norm.weight,
        norm.bias,
        norm.running_mean,
        norm.running_var,
        last.weight,
        last.bias,
    ]
    constants = [
        onnx.numpy_helper.from_array(one.detach().numpy(), f"w{at}") for at, one in enumerate(weights)
    ]
    nodes = [
        onnx.helper.make_node("Gemm", ["x", "w0", "w1"], ["a"], transB=1),
        onnx.helper.make_node("BatchNormalization", ["a", "w2", "w3", "w4", "w5"], ["b"]),
        onnx.helper.make_node("Relu", ["b"], ["c"]),
        onnx.helper.make_node("Gemm", ["c", "w6", "w7"], ["y"], transB=1),
    ]
    x, y = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None, width])
        for name, width in (("x", first.in_features), ("y", last.out_features))
    )
    graph = onnx.helper.make_graph(nodes, "net", [x], [y], constants)
    onnx.save(
        onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)], ir_version=9), file
    )


SKORCH = {
    "optimizer": torch.optim.Adam,
    "lr": 0.05,
    "max_epochs": 15,
    "batch_size": 200,
    "train_split": None,
    "verbose": 0,
    "torch_load_kwargs": {"weights_only": False},  # or skorch 1.4 cannot unpickle it with PyTorch 2.16
}


@functools.cache
def skorch_net(kind):
    torch.manual_seed(0)
    inputs = features(PEOPLE).numpy()
    if kind == "regressor":
        net = skorch.NeuralNetRegressor(layers(1), **SKORCH | {"lr": 0.5})
        return net.fit(inputs, EARNERS[[LABEL]].to_numpy("float32"))
    if kind == "binary":
        return skorch.NeuralNetBinaryClassifier(layers(1), **SKORCH).fit(inputs, CLASSES.float().numpy())
    return skorch.NeuralNetClassifier(layers(2, nn.Softmax(1)), **SKORCH).fit(inputs, CLASSES.numpy())
