"""skorch's estimators. They are asked and refitted as scikit-learn's are, but for what is said here."""

import contextlib
import copy
import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.base import clone
from sklearn.preprocessing import FunctionTransformer
from skorch import NeuralNet, NeuralNetBinaryClassifier, NeuralNetClassifier
from skorch.callbacks import Callback, Checkpoint

from attrisk.core.arrays import Array
from attrisk.models.adapter import Adapter, parts_of
from attrisk.models.insides import Inside
from attrisk.models.kinds import Library
from attrisk.models.network import Network
from attrisk.models.pytorch.modules import copied, moved, scores_first, unit_device
from attrisk.models.pytorch.network import TorchNetwork
from attrisk.models.recipe import Ladders, NoRecipe, TrainingData, network_ladder
from attrisk.models.sklearn import adapter as sklearn_adapter
from attrisk.models.sklearn.recipe import EstimatorRecipe


class _FreshStart(Callback):  # type: ignore[misc]
    """Gives a module new weights if it was given as an instance, and as many inputs as there now are.

    An encoder gives fewer once a column is dropped, or a rare category is missing from its records.
    """

    def __init__(self, layer: str | None) -> None:
        self.layer = layer

    def on_train_begin(self, net: Any, X: Any = None, y: Any = None, **_: Any) -> None:
        module = net.module_
        if module is net.module:
            _reset(module)
        if self.layer is not None and isinstance(X, np.ndarray) and _output_shape(module, X.shape[1]) is None:
            first = module.get_submodule(self.layer)
            first.in_features = X.shape[1]
            first.weight = torch.nn.Parameter(first.weight.new_empty(first.out_features, X.shape[1]))
            first.reset_parameters()
            net._initialize_optimizer()


def _output_shape(module: Any, width: int) -> tuple[int, ...] | None:
    """Find the shape of a module's answer about one record; None if it does not take so many numbers."""
    with torch.no_grad(), contextlib.suppress(RuntimeError, TypeError):
        rows = next(module.parameters()).new_zeros(2, width)
        return tuple(scores_first(copied(module).eval()(rows))[0].shape[1:])
    return None


def _reset(module: Any) -> None:
    for part in module.modules():
        getattr(part, "reset_parameters", getattr(part, "_reset_parameters", lambda: None))()


@dataclass
class SkorchRecipe(EstimatorRecipe):
    """An estimator that ends in one of skorch's."""

    first_layer: str | None = None
    """The linear layer that takes the module's input, by its name."""
    label_type: tuple[Any, tuple[int, ...]] = (np.int64, ())
    """With the shape of one record's label."""

    def fit(self, training: TrainingData, seed: int) -> Any:
        estimator, device = copy.deepcopy(self.estimator), unit_device()
        for net in _nets(estimator):
            net.callbacks, net.device = [_FreshStart(self.first_layer), *(net.callbacks or ())], device
            net.verbose = 0
        dtype, shape = self.label_type
        labels = training.labels.astype(dtype).reshape(-1, *shape)
        own = dataclasses.replace(self, estimator=estimator)
        model = EstimatorRecipe.fit(own, dataclasses.replace(training, labels=labels), seed)
        for net in _nets(model):
            net.callbacks, net.device = net.callbacks[1:] or None, "cpu"
            if net.initialized_:
                net.callbacks_ = [one for one in net.callbacks_ if not isinstance(one[1], _FreshStart)]
                for part in (net.module_, net.criterion_):
                    moved(part, "cpu")
        return model

    def lines(self, settings: Any, inputs: Sequence[str | int], dropped: Collection[int]) -> list[str]:
        narrower = ["# Give the module's first layer as many inputs as it now gets."] * bool(dropped)
        return [*super().lines(settings, inputs, dropped), *narrower]


def _nets(model: Any) -> list[Any]:
    return [part for part in parts_of(model) if isinstance(part, NeuralNet)]


class Skorch(Library):
    ladders: ClassVar[Ladders] = {"skorch.NeuralNet": network_ladder("optimizer__weight_decay", "max_epochs")}
    is_open_ended = True

    def wrap(self, live: Any) -> Adapter:
        return sklearn_adapter.LIBRARY.wrap(live)

    def fed(self, estimator: Any, frame: Any) -> Array:
        """Give it one matrix in its module's precision. It would take a DataFrame for several arguments."""
        module = estimator.module_ if estimator.initialized_ else None
        is_double = module is not None and next(module.parameters()).dtype == torch.float64
        return np.asarray(frame, np.float64 if is_double else np.float32)

    def cast_for(self, bare: Any) -> Any | None:
        """Give a first linear layer single precision, as whoever trained it did. Codes stay as they are."""
        layer = _first_layer(bare.module_) if bare.initialized_ else None
        if layer is None or bare.module_.get_submodule(layer).weight.dtype != torch.float32:
            return None
        return FunctionTransformer(np.asarray, kw_args={"dtype": "float32"})

    def network(self, estimator: Any, example: Any) -> Network | None:
        is_stock = (
            type(estimator).__module__.startswith("skorch.") and estimator.predict_nonlinearity == "auto"
        )
        return TorchNetwork(estimator.module_, example, unit_device()) if is_stock else None

    def estimator_recipe(self, fitted: Any) -> SkorchRecipe:
        if any(isinstance(part, Checkpoint) for part in parts_of(fitted.callbacks)):
            raise NoRecipe("its copies would write over the files of its Checkpoint")
        estimator = clone(fitted)
        if isinstance(estimator.module, torch.nn.Module):
            vars(estimator)["module"] = _without_weights(estimator.module)  # which skorch lets nobody set
        return SkorchRecipe(
            estimator,
            spelt=copy.deepcopy(estimator),
            first_layer=_first_layer(fitted.module_),
            label_type=_label_type(fitted),
        )

    def look_into(self, part: Any) -> Inside:
        """Show its attributes, of which its pickle holds the module and the optimiser as bytes."""
        return Inside(dict(vars(part)))


LIBRARY = Skorch()


def _without_weights(module: Any) -> Any:
    """Copy a module with NaN for each weight, or refuse one that could not be given new ones."""
    blank = moved(copied(module), "cpu")
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        for weights in blank.parameters():
            weights.fill_(torch.nan)
        _reset(blank)
        if any(weights.isnan().any() for weights in blank.parameters()):
            raise NoRecipe(
                "its module has weights that no layer resets, so a copy would build on an earlier fit. Give "
                "skorch the module's class"
            )
        for weights in blank.parameters():
            weights.fill_(torch.nan)
    return blank


def _first_layer(module: Any) -> str | None:
    """Name the first layer with weights, if that is a linear one."""
    name, first = next(
        (one for one in module.named_modules() if any(True for _ in one[1].parameters(recurse=False))),
        ("", None),
    )
    return name if type(first) is torch.nn.Linear else None


def _label_type(net: Any) -> tuple[Any, tuple[int, ...]]:
    """Give what its loss takes: classes as whole numbers, or else numbers that are shaped as its output."""
    takes_numbers = isinstance(net.criterion_, torch.nn.BCELoss | torch.nn.BCEWithLogitsLoss)
    if isinstance(net, NeuralNetClassifier) and not takes_numbers:
        return np.int64, ()
    if isinstance(net, NeuralNetBinaryClassifier):
        return np.float32, ()
    layer = _first_layer(net.module_)
    shape = (
        None if layer is None else _output_shape(net.module_, net.module_.get_submodule(layer).in_features)
    )
    return np.float32, (1,) if shape is None else shape
