"""Get a module ready to be asked: a copy in evaluation mode, on a device, that takes one matrix."""

import copy
import itertools
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from attrisk.core.arrays import Array
from attrisk.core.errors import InputError, listing
from attrisk.core.threads import has_gpu
from attrisk.models.diagnostics import ModelError
from attrisk.models.network import parts_of_input, side_by_side, wrong_width
from attrisk.runtime.capacity import gpu_count

_MODE_FLAGS = ("train", "training")
_UNBOUNDED = 1 << 40


@dataclass(frozen=True)
class Input:
    """One of a module's arguments."""

    name: str | int
    """Its place, if it is given without a name."""
    shape: tuple[int, ...]
    """For one record."""
    dtype: Any

    @property
    def width(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Signature:
    """What a module takes. An exported one says so, and any other takes what its encoder gives."""

    inputs: tuple[Input, ...]
    nesting: Any = None
    """How an exported one's inputs are nested in its arguments."""
    fewest: int = 1
    most: int = _UNBOUNDED
    """The sizes of batch that it was exported for."""

    @staticmethod
    def of_encoded(encoded: Any, module: Any, *, as_codes: bool = False) -> "Signature":
        """Take whole numbers for codes, unless they are all that it is given and nothing says so."""
        parts = parts_of_input(encoded)
        floats = next((one.dtype for one in tensors_of(module) if one.is_floating_point()), torch.float32)
        inputs = []
        for name, one in parts.items():
            is_coded = as_codes or (len(parts) > 1 and one.dtype.kind != "f")
            dtype = floats if not is_coded else torch.bool if one.dtype == bool else torch.int64
            inputs.append(Input(name, one.shape[1:], dtype))
        return Signature(tuple(inputs))

    @staticmethod
    def of_exported(graph: Any) -> "Signature":
        examples = {node.name: node.meta.get("val") for node in graph.graph.nodes if node.op == "placeholder"}
        if not all(isinstance(one, torch.Tensor) and one.ndim for one in examples.values()):
            raise InputError("Its inputs are not batches of records. Give a function that calls it instead.")
        size = next(iter(examples.values())).shape[0]
        bounds = None if isinstance(size, int) else dict(graph.range_constraints).get(size.node.expr)
        return Signature(
            tuple(
                Input(name, tuple(map(_example_size, one.shape[1:])), one.dtype)
                for name, one in examples.items()
            ),
            pytree.treespec_dumps(graph._in_spec),
            int(bounds.lower) if bounds else _example_size(size),
            int(min(bounds.upper, _UNBOUNDED)) if bounds else _example_size(size),
        )

    @property
    def width(self) -> int:
        return sum(one.width for one in self.inputs)

    @property
    def dtype(self) -> Any:
        """That of the one matrix. Double precision holds every code."""
        dtypes = {one.dtype for one in self.inputs}
        return dtypes.pop() if len(dtypes) == 1 else torch.float64

    def matrix(self, encoded: Any) -> Array:
        """Join what an encoder gives, in the order of the inputs."""
        parts = parts_of_input(encoded)
        if parts.keys() == {one.name for one in self.inputs}:
            parts = {one.name: parts[one.name] for one in self.inputs}
        elif self.nesting and isinstance(encoded, Mapping) and len(parts) > 1:
            names = listing([one.name for one in self.inputs])
            raise ModelError(f"Its inputs are {names}. Have `preprocess` give those, by name or as a tuple.")
        if (matrix := side_by_side(parts)).shape[1] != self.width:
            raise wrong_width(self.width, matrix.shape[1])
        return matrix

    def tensors(self, rows: Any) -> list[Any]:
        """Deal a matrix out to the inputs."""
        blocks = rows.split([one.width for one in self.inputs], 1) if len(self.inputs) > 1 else [rows]
        return [
            block.to(one.dtype).reshape(len(rows), *one.shape)
            if block.shape[1:] != one.shape
            else block.to(one.dtype)
            for block, one in zip(blocks, self.inputs, strict=True)
        ]

    def arguments(self, tensors: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if self.nesting:
            return pytree.tree_unflatten(tensors, pytree.treespec_loads(self.nesting))  # type: ignore[no-any-return]
        named = {
            one.name: own for one, own in zip(self.inputs, tensors, strict=True) if isinstance(one.name, str)
        }
        return () if named else tuple(tensors), named

    def zeros(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Make an example to export it with. Files keep that, so it holds no record."""
        rows = torch.zeros(min(max(2, self.fewest), self.most), self.width)
        return self.arguments([one.clone() for one in self.tensors(rows)])

    def output_of(self, module: Any, rows: Any) -> Any:
        """Call a module on any number of rows, and give its first output as (row, column)."""

        def call(*tensors: Any) -> Any:
            positional, named = self.arguments(tensors)
            return first_output(module(*positional, **named))

        count = len(rows)
        size = min(max(count, self.fewest), self.most)
        if spare := -count % size:
            rows = torch.cat([rows, rows[:1].expand(spare, -1)])
        tensors = self.tensors(rows)
        if len(rows) == size:
            output = call(*tensors)
        else:  # `vmap` shows it batches of its own size, and still works on all of them at once
            output = torch.vmap(call)(*(one.unflatten(0, (-1, size)) for one in tensors))
        if output.numel() % len(rows):
            raise ModelError(f"It answered {len(rows)} queries with a table of shape {tuple(output.shape)}.")
        output = output.reshape(len(rows), -1)
        return output[:count] if spare else output


def _example_size(size: Any) -> int:
    return size if isinstance(size, int) else int(size.node.hint)


def first_output(output: Any) -> Any:
    """Take a module's scores, where it gives more: those named `logits`, or else the first."""
    while isinstance(output, Mapping | tuple | list):
        named = output if isinstance(output, Mapping) else getattr(output, "_asdict", dict)()
        output = named.get("logits", next(iter(named.values()))) if named else output[0]
    if not isinstance(output, torch.Tensor):
        raise ModelError(f"It answers with a {type(output).__name__}. Give a function that calls it instead.")
    return output


def is_exported(model: Any) -> bool:
    return isinstance(model, torch.export.ExportedProgram) or (
        isinstance(model, torch.fx.GraphModule) and hasattr(model, "range_constraints")
    )


def as_module(model: Any) -> Any:
    """Give the module that answers, without what only compiles it or spreads it over GPUs."""
    if isinstance(model, torch.export.ExportedProgram):
        with warnings.catch_warnings(action="ignore"):
            return model.module()
    if isinstance(model, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return as_module(model.module)
    return model._modules.get("_orig_mod", model) if isinstance(model._modules, dict) else model


def tensors_of(model: Any) -> Iterator[Any]:
    return itertools.chain(model.parameters(), model.buffers())


def is_on_gpu(model: Any) -> bool:
    return any(one.device.type != "cpu" for one in tensors_of(model))


def unit_device() -> str:
    """Name the device of the running work unit. A GPU that only Ray knows of leaves it on the CPU."""
    if has_gpu() and torch.cuda.is_available():
        return "cuda"
    if has_gpu() and gpu_count():
        raise InputError(
            f"A model's `resources` ask for a GPU, which PyTorch {torch.__version__} cannot use here.\n"
            "Install a build for this machine's CUDA driver, or leave out `gpus`."
        )
    return "cpu"


def copied(model: Any) -> Any:
    """Copy a module, with any results of its last call that it has kept."""
    kept = (one for part in model.modules() for one in vars(part).values() if isinstance(one, torch.Tensor))
    with warnings.catch_warnings(action="ignore"):
        return copy.deepcopy(model, {id(one): one.detach().clone() for one in kept if not one.is_leaf})


def moved(module: Any, device: str) -> Any:
    """Move a module in place, with the tensors that it has not registered and those that its graph makes."""
    for part in module.to(device).modules():
        vars(part).update(
            {name: one.to(device) for name, one in vars(part).items() if isinstance(one, torch.Tensor)}
        )
        if isinstance(part, torch.fx.GraphModule):
            for node in (node for node in part.graph.nodes if "device" in node.kwargs):
                node.update_kwarg("device", torch.device(device))
            part.recompile()
    return module


def ready(model: Any, device: str) -> Any:
    """Copy a model to a device, in evaluation mode."""
    module = moved(copied(as_module(model)), device)
    if not is_exported(model):
        return module.eval()
    for node, flag in list(training_steps(module)):  # `eval` does not reach into a graph
        node.update_arg(flag, False)
    module.recompile()
    return module


def training_steps(graph: Any) -> Iterator[tuple[Any, int]]:
    """Yield the steps that were exported in training mode, each with the place of its flag."""
    for node in graph.graph.nodes:
        arguments = node.target._schema.arguments if hasattr(node.target, "_schema") else ()
        for place, (argument, given) in enumerate(zip(arguments, node.args, strict=False)):
            if argument.name in _MODE_FLAGS and given is True:
                yield node, place


def was_traced_in_training(script: Any) -> bool:
    """Tell whether a traced module has dropout or batch statistics fixed in it."""
    graph = script.inlined_graph  # whose nodes last only as long as it does
    return any(
        argument.name in _MODE_FLAGS and given.toIValue() is True
        for node in graph.nodes()
        if node.kind().startswith("aten::") and "train" in node.schema()
        for argument, given in zip(
            torch._C.parse_schema(node.schema()).arguments, node.inputs(), strict=False
        )
    )


def as_tensor(features: Array, dtype: Any, device: str) -> Any:
    return torch.from_numpy(np.array(features, order="C")).to(dtype).to(device)
