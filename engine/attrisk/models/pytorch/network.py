"""A PyTorch module as a `Network`. One watched call shows its cost, its last step and its layers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from attrisk.core.arrays import Array, on_host
from attrisk.models.answers import OtherOutputs, RawAnswers
from attrisk.models.network import (
    CACHED_ROWS,
    WRITING,
    Network,
    are_probabilities,
    is_out_of_memory,
    no_room,
    other_outputs,
    wrong_width,
)
from attrisk.models.pytorch.modules import Signature, as_module, as_tensor, is_exported, ready

_GPU_ROWS = 1 << 22
_WATCHED_ROWS, _SAMPLED_ROWS = 3, 256
_PRODUCTS = {"mm": 0, "bmm": 0, "mv": 0, "addmm": 1, "baddbmm": 1, "addmv": 1}
"""With the place of the left factor."""
_UNCOUNTED = re.compile("conv|attention|rnn|lstm|gru|cdist|trilinear|transformer")
_SQUASHING = re.compile(r"(hard)?sigmoid_?|_softmax|exp_?|clamp_?")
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


@dataclass(frozen=True)
class Manner:
    """How a module is called and read. That is settled once, so that every worker reads it alike."""

    signature: Signature
    gives_log_odds: bool
    other_outputs: OtherOutputs


class TorchNetwork(Network):
    """A copy of a module, in evaluation mode. `example` is some records as its encoder gives them."""

    can_use_gpu = True

    def __init__(self, model: Any, example: Any, device: str, manner: Manner | None = None) -> None:
        self.device, self.is_on_gpu = device, device != "cpu"
        self.batch = _GPU_ROWS if self.is_on_gpu else CACHED_ROWS
        try:
            self.module = ready(model, device)
            self.signature = manner.signature if manner else self._signature_for(model, example)
            features = self.matrix(example)
            steps, rows = self._watched(self.signature, features)
        except RuntimeError as error:
            if shapes := _SHAPES.search(str(error)):
                raise wrong_width(shapes[2], shapes[1]) from None
            raise no_room() if is_out_of_memory(error) else error from None
        self.manner = manner or self._manner(steps, features[:_SAMPLED_ROWS])
        # In half precision, a sum of parts would round otherwise than the module does.
        self._chain = (
            _Chain.of(steps, rows) if self.signature.dtype in (torch.float32, torch.float64) else None
        )
        if self._chain and not self._chain_agrees(features[np.arange(len(rows) + 1) % len(features)]):
            self._chain = None
        run = [step for step, _ in self._chain.steps] if self._chain else steps
        self.work = None if any(_UNCOUNTED.search(step.name) for step in run) else _work(run) // len(rows)

    def _signature_for(self, model: Any, example: Any) -> Signature:
        """Read an export's signature. Any other module's is the first guess that it answers."""
        if is_exported(model):
            return Signature.of_exported(as_module(model))
        failures = []
        for guess in Signature.guesses(example, self.module):
            try:
                self._watched(guess, guess.matrix(example))
            except (RuntimeError, TypeError) as error:
                failures.append(error)
            else:
                return guess
        raise failures[0]

    def _watched(self, signature: Signature, features: Array) -> tuple[list[_Step], Any]:
        """Call the module on a few rows, and give its steps with those rows."""
        count = min(max(_WATCHED_ROWS, signature.fewest), signature.most)
        rows = as_tensor(features[np.arange(count) % len(features)], signature.dtype, self.device)
        with torch.no_grad(), torch.jit.optimized_execution(False), _Watcher() as watcher:
            signature.outputs_of(self.module, rows)
        return watcher.steps, rows

    def _manner(self, steps: Sequence[_Step], features: Array) -> Manner:
        """Read its outputs. After a sigmoid it may still mix, so many answers between 0 and 1 count too."""
        scores, *others = self._outputs(features)
        last = max((place for place, step in enumerate(steps) if step.name in _PRODUCTS), default=0)
        squashing = [place for place, step in enumerate(steps) if _SQUASHING.fullmatch(step.name)]
        is_squashed = bool(squashing) and (squashing[-1] >= last or len(features) >= _SAMPLED_ROWS // 2)
        is_raw = scores.dtype.kind == "f" and not are_probabilities(scores, is_squashed=is_squashed)
        return Manner(self.signature, is_raw, other_outputs(scores, others))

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
        return self._read(self._outputs(self.matrix(encoded), 1)[0])

    def _outputs(self, features: Array, count: int | None = None) -> list[Array]:
        def in_batches() -> list[list[Array]]:
            found = []
            for start in range(0, len(features), self.batch):
                rows = as_tensor(features[start : start + self.batch], self.signature.dtype, self.device)
                with torch.no_grad():
                    outputs = self.signature.outputs_of(self.module, rows)[:count]
                found.append([on_host(one.double() if one.is_floating_point() else one) for one in outputs])
            return found

        return [np.concatenate(own) for own in zip(*self.within_memory(in_batches), strict=True)]

    def _output(self, rows: Any) -> Any:
        with torch.no_grad():
            return self.signature.outputs_of(self.module, rows)[0]

    def _read(self, output: Any) -> RawAnswers:
        manner = self.manner
        if not (output.dtype.kind == "f" if isinstance(output, np.ndarray) else output.is_floating_point()):
            return RawAnswers(on_host(output).ravel(), other_outputs=manner.other_outputs)
        if not manner.gives_log_odds and output.shape[1] > 1:  # each class may have a sigmoid of its own
            output = output / output.sum(1)[:, None]
        return RawAnswers(None, output, None, manner.gives_log_odds, manner.other_outputs)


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
