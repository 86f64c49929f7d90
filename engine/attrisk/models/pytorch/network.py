"""A PyTorch module as a `Network`. One watched call shows its cost, its last step and its layers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from attrisk.core.arrays import Array, on_host
from attrisk.models.answers import RawAnswers
from attrisk.models.network import (
    CACHED_ROWS,
    WRITING,
    Network,
    are_probabilities,
    is_out_of_memory,
    no_room,
    wrong_width,
)
from attrisk.models.pytorch.modules import Signature, as_tensor, is_exported, ready

_GPU_ROWS = 1 << 22
_WATCHED_ROWS = 3
_PRODUCTS = {"mm": 0, "bmm": 0, "mv": 0, "addmm": 1, "baddbmm": 1, "addmv": 1}
"""With the place of the left factor."""
_UNCOUNTED = re.compile("conv|attention|rnn|lstm|gru|cdist|trilinear|transformer")
_SQUASHING = re.compile(r"(hard)?sigmoid_?|_softmax|exp_?")
_RESHAPING = ("view", "_unsafe_view", "squeeze", "clone", "detach", "alias")
_SHAPES = re.compile(r"shapes cannot be multiplied \(\d+x(\d+) and (\d+)x")


@dataclass(frozen=True)
class _Step:
    """One operation of a call."""

    operation: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    output: Any

    @property
    def name(self) -> str:
        return str(self.operation.overloadpacket.__name__)


class _Watcher(TorchDispatchMode):  # type: ignore[misc]
    """Lists the operations of a call, whether it runs Python, TorchScript or an exported graph."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[_Step] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first call would spend a second on importing the compiler

    def __torch_dispatch__(
        self, operation: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        output = operation(*arguments, **(keywords or {}))
        self.steps.append(_Step(operation, tuple(arguments), dict(keywords or {}), _first(output)))
        return output


def _first(output: Any) -> Any:
    return output[0] if isinstance(output, tuple) else output


@dataclass(frozen=True)
class _Chain:
    """A module that is a linear layer, and then steps that each take the one before."""

    weight: Array
    bias: Array
    steps: Sequence[tuple[_Step, int]]
    """Each with the place of the argument that the step before gives."""

    @staticmethod
    def of(steps: Sequence[_Step], rows: Any) -> "_Chain | None":
        last, earlier, links = rows, {id(rows)}, []
        for step in steps:
            given = torch.utils._pytree.tree_leaves((step.arguments, step.keywords))
            if not (taken := [one for one in given if id(one) in earlier]):
                continue
            places = [place for place, one in enumerate(step.arguments) if one is last]
            if len(taken) > 1 or not places or not isinstance(step.output, torch.Tensor):
                return None
            if step.name not in _RESHAPING:
                links.append((step, places[0]))
            earlier.add(id(last := step.output))
        if not links or (links[0][0].name, links[0][1], links[0][0].keywords) != ("addmm", 1, {}):
            return None
        bias, _, weight = links[0][0].arguments
        return _Chain(on_host(weight.double()), on_host(bias.double()), links[1:])

    def __call__(self, rows: Any) -> Any:
        for step, place in self.steps:
            operation = torch.relu_ if step.name == "relu" else step.operation
            rows = _first(
                operation(*step.arguments[:place], rows, *step.arguments[place + 1 :], **step.keywords)
            )
        return rows.reshape(len(rows), -1)


class TorchNetwork(Network):
    """A copy of a module, in evaluation mode. `example` is some records as its encoder gives them."""

    can_use_gpu = True

    def __init__(self, model: Any, example: Any, device: str, signature: Signature | None = None) -> None:
        self.device, self.is_on_gpu = device, device != "cpu"
        self.batch = _GPU_ROWS if self.is_on_gpu else CACHED_ROWS
        try:
            self.module = ready(model, device)
            self._watch(example, signature or Signature.of_encoded(example, self.module))
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise no_room() from None
            if shapes := _SHAPES.search(str(error)):
                raise wrong_width(shapes[2], shapes[1]) from None
            if is_exported(model) or "indices" not in str(error):
                raise
            self._watch(example, Signature.of_encoded(example, self.module, as_codes=True))

    def _watch(self, example: Any, signature: Signature) -> None:
        self.signature = signature
        features = signature.matrix(example)
        count = min(max(_WATCHED_ROWS, signature.fewest), signature.most)
        rows = as_tensor(features[np.arange(count) % len(features)], signature.dtype, self.device)
        with torch.no_grad(), torch.jit.optimized_execution(False), _Watcher() as watcher:
            output = signature.output_of(self.module, rows)
        names = [step.name for step in watcher.steps]
        products = [place for place, name in enumerate(names) if name in _PRODUCTS]
        is_squashed = any(map(_SQUASHING.fullmatch, names[max(products, default=0) :]))
        self.gives_labels = not output.is_floating_point()
        self.gives_log_odds = not are_probabilities(on_host(output.double()), is_squashed=is_squashed)
        is_precise = signature.dtype in (
            torch.float32,
            torch.float64,
        )  # or a sum of parts would round otherwise
        self._chain = _Chain.of(watcher.steps, rows) if is_precise else None
        if self._chain and not self._chain_agrees(features[np.arange(count + 1) % len(features)]):
            self._chain = None
        steps = [step for step, _ in self._chain.steps] if self._chain else watcher.steps
        self.work = None if any(map(_UNCOUNTED.search, names)) else _work(steps) // count

    def _chain_agrees(self, features: Array) -> bool:
        """Try the chain on a batch of another size, since a step may hold the size of the watched one."""
        own = self._output(as_tensor(features, self.signature.dtype, self.device))
        try:
            ours = self.run(self.entered(features))
        except (RuntimeError, IndexError):
            return False
        theirs = self._read(own).probabilities
        return (
            ours.probabilities is not None
            and theirs is not None
            and (
                ours.probabilities.shape == theirs.shape
                and torch.allclose(ours.probabilities, theirs, 1e-3, 1e-4)
            )
        )

    def matrix(self, encoded: Any) -> Array:
        return self.signature.matrix(encoded)

    def entered(self, features: Array, *, is_first: bool = True) -> Any:
        if chain := self._chain:
            features = features @ chain.weight + chain.bias * is_first
        return as_tensor(features, self.signature.dtype, self.device)

    def run(self, rows: Any) -> RawAnswers:
        with torch.no_grad():
            return self._read(self._chain(rows) if self._chain else self._output(rows))

    def answers(self, encoded: Any) -> RawAnswers:
        """Call the module itself, and bring its answers back."""
        features = self.matrix(encoded)

        def in_batches() -> list[Any]:
            batches = (features[start : start + self.batch] for start in range(0, len(features), self.batch))
            return [self._output(as_tensor(one, self.signature.dtype, self.device)).cpu() for one in batches]

        output = torch.cat(self.within_memory(in_batches))
        return self._read(on_host(output.double() if output.is_floating_point() else output))

    def _output(self, rows: Any) -> Any:
        with torch.no_grad():
            return self.signature.output_of(self.module, rows)

    def _read(self, output: Any) -> RawAnswers:
        if self.gives_labels:
            return RawAnswers(on_host(output).ravel())
        if not self.gives_log_odds and output.shape[1] > 1:  # each class may have a sigmoid of its own
            output = output / output.sum(1)[:, None]
        return RawAnswers(probabilities=output, are_log_odds=self.gives_log_odds)


def _work(steps: Sequence[_Step]) -> int:
    """Count the multiply-adds of some steps. Writing a number takes as long as several."""
    products = (
        step.output.numel() * step.arguments[_PRODUCTS[step.name]].shape[-1]
        for step in steps
        if step.name in _PRODUCTS
    )
    written = (
        step.output.numel()
        for step in steps
        if isinstance(step.output, torch.Tensor) and not step.operation.is_view
    )
    return int(sum(products) + WRITING * sum(written))
