"""Get a module ready to be asked: a copy in evaluation mode, on a device, that takes one matrix."""

import copy
import functools
import io
import itertools
import math
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.jit import _serialization
from torch.utils import _pytree as pytree

from attrisk.core.arrays import Array
from attrisk.core.errors import InputError, listing
from attrisk.core.threads import has_gpu
from attrisk.models.diagnostics import ModelError
from attrisk.models.network import is_out_of_memory, parts_of_input, side_by_side, wrong_width
from attrisk.runtime.capacity import gpu_count

_IN_EVALUATION = {"train": False, "training": False, "dropout_p": 0.0}
_DEVICE = re.compile(r"cpu|mps|cuda(:\d+)?")
_MOST_GUESSES = 16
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
    nesting: str
    """How the inputs are nested in its arguments, as PyTorch writes that down."""
    constants: tuple[tuple[int, Any], ...] = ()
    """The arguments that an export has fixed, each with its place among the inputs."""
    fewest: int = 1
    most: int = _UNBOUNDED
    """The sizes of batch that it was exported for."""

    @staticmethod
    def guesses(encoded: Any, module: Any) -> Iterator["Signature"]:
        """Yield what a module may take of what its encoder gives, the likeliest first.

        Whole numbers may be codes or amounts whatever their type, and a dict one argument or several.
        """
        parts = parts_of_input(encoded)
        floats = next((one.dtype for one in tensors_of(module) if one.is_floating_point()), torch.float32)

        def dtypes(part: Array) -> list[Any]:
            if part.dtype.kind == "f":
                return [floats, *[torch.int64] * np.array_equal(part, part.round())]
            return [torch.bool if part.dtype == bool else torch.int64, floats][:: 1 if len(parts) > 1 else -1]

        places = dict.fromkeys(parts, 0)
        forms: list[Any] = (
            [((), places), ((places,), {})] if isinstance(encoded, Mapping) else [((0,) * len(parts), {})]
        )
        for chosen in itertools.islice(itertools.product(*map(dtypes, parts.values())), _MOST_GUESSES):
            inputs = tuple(
                Input(name, one.shape[1:], own)
                for (name, one), own in zip(parts.items(), chosen, strict=True)
            )
            yield from (
                Signature(inputs, pytree.treespec_dumps(pytree.tree_structure(form))) for form in forms
            )

    @staticmethod
    def of_exported(graph: Any) -> "Signature":
        given = {node.name: node.meta.get("val") for node in graph.graph.nodes if node.op == "placeholder"}
        examples = {name: one for name, one in given.items() if isinstance(one, torch.Tensor)}
        if not examples or not all(one.ndim for one in examples.values()):
            raise InputError("Its inputs are not batches of records. Give a function that calls it instead.")
        size = next(iter(examples.values())).shape[0]
        bounds = None if isinstance(size, int) else dict(graph.range_constraints).get(size.node.expr)
        return Signature(
            tuple(
                Input(name, tuple(map(_example_size, one.shape[1:])), one.dtype)
                for name, one in examples.items()
            ),
            pytree.treespec_dumps(graph._in_spec),
            tuple((place, one) for place, (name, one) in enumerate(given.items()) if name not in examples),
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
        if isinstance(encoded, Mapping) and len(parts) > 1:
            # An export names the parts of a dict `batch` as `batch_codes`.
            keys = [
                max(
                    (key for key in parts if f"_{one.name}".lower().endswith(f"_{key}".lower())),
                    key=lambda key: len(str(key)),
                    default="",
                )
                for one in self.inputs
            ]
            if set(keys) != parts.keys():
                names = listing([one.name for one in self.inputs])
                raise ModelError(
                    f"Its inputs are {names}. Have `preprocess` give those, by name or as a tuple."
                )
            parts = {key: parts[key] for key in keys}
        if (matrix := side_by_side(parts)).shape[1] != self.width:
            raise wrong_width(self.width, matrix.shape[1])
        return matrix

    def tensors(self, rows: Any) -> list[Any]:
        """Deal a matrix out to the inputs."""
        blocks = rows.split([one.width for one in self.inputs], 1) if len(self.inputs) > 1 else [rows]
        pairs = zip(blocks, self.inputs, strict=True)
        return [block.to(one.dtype).reshape(len(rows), *one.shape) for block, one in pairs]

    def arguments(self, tensors: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        leaves = list(tensors)
        for place, constant in self.constants:
            leaves.insert(place, constant)
        positional, named = pytree.tree_unflatten(leaves, _structure(self.nesting))
        return positional, named

    def zeros(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Make an example to export it with. Files keep that, so it holds no record."""
        rows = torch.zeros(min(max(2, self.fewest), self.most), self.width)
        return self.arguments([one.clone() for one in self.tensors(rows)])

    def outputs_of(self, module: Any, rows: Any) -> list[Any]:
        """Call a module on any number of rows, and give each output as (row, column), its scores first."""

        def call(*tensors: Any) -> list[Any]:
            positional, named = self.arguments(tensors)
            return scores_first(module(*positional, **named))

        count = len(rows)
        size = min(max(count, self.fewest), self.most)
        if spare := -count % size:
            rows = torch.cat([rows, rows[:1].expand(spare, -1)])
        tensors = self.tensors(rows)
        outputs = call(*tensors) if len(rows) == size else _by_batches(call, tensors, size)
        if outputs[0].numel() % len(rows):
            raise ModelError(
                f"It answered {len(rows)} queries with a table of shape {tuple(outputs[0].shape)}."
            )
        tables = (one.reshape(len(rows), -1) for one in outputs if one.numel() % len(rows) == 0)
        return [one[:count] if spare else one for one in tables]


_structure = functools.cache(pytree.treespec_loads)


def _by_batches(call: Callable[..., list[Any]], tensors: Sequence[Any], size: int) -> list[Any]:
    """Show a module batches of its own size. `vmap` does all at once, but knows no recurrent layer."""
    stacked = [one.unflatten(0, (-1, size)) for one in tensors]
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(torch.vmap(call)(*stacked))
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
    return [torch.stack(own) for own in zip(*map(call, *stacked), strict=True)]


def _example_size(size: Any) -> int:
    return size if isinstance(size, int) else int(size.node.hint)


def scores_first(output: Any) -> list[Any]:
    """List the tensors that a module gives. Its scores are those named `logits`, or else the first."""
    named = output if isinstance(output, Mapping) else getattr(output, "_asdict", dict)()
    leaves = pytree.tree_leaves(
        [named.get("logits"), [one for name, one in named.items() if name != "logits"]] if named else output
    )
    if not (tensors := [one for one in leaves if isinstance(one, torch.Tensor)]):
        raise ModelError(f"It answers with a {type(output).__name__}. Give a function that calls it instead.")
    return tensors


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
    """Move a module in place, with the tensors that it has not registered and the devices that it names."""

    def there(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.to(device)
        is_device = isinstance(value, torch.device) or (isinstance(value, str) and _DEVICE.fullmatch(value))
        return type(value)(device) if is_device else value

    for part in module.to(device).modules():
        vars(part).update({name: there(one) for name, one in vars(part).items()})
        if isinstance(part, torch.fx.GraphModule):
            for node in part.graph.nodes:
                node.args, node.kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), there)
            part.recompile()
    return module


def copy_on(model: Any, device: str) -> Any:
    """Copy a module to a device. Only TorchScript's loader moves the constants in its code."""
    if isinstance(model, torch.jit.ScriptModule):
        with warnings.catch_warnings(action="ignore"):
            return _serialization.load(io.BytesIO(model.save_to_buffer()), device)
    return moved(copied(model), device)


def ready(model: Any, device: str) -> Any:
    """Copy a model to a device, in evaluation mode."""
    module = copy_on(as_module(model), device)
    if not is_exported(model):
        return module.eval()
    for node, place, name in list(training_steps(module)):  # `eval` does not reach into a graph
        if name in node.kwargs:
            node.update_kwarg(name, _IN_EVALUATION[name])
        else:
            node.update_arg(place, _IN_EVALUATION[name])
    module.recompile()
    return module


def training_steps(graph: Any) -> Iterator[tuple[Any, int, str]]:
    """Yield the steps that were exported in training mode, each with the argument that says so."""
    for node in graph.graph.nodes:
        names = [one.name for one in node.target._schema.arguments] if hasattr(node.target, "_schema") else []
        given = dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
        yield from ((node, names.index(name), name) for name in _IN_EVALUATION if given.get(name))


def was_traced_in_training(script: Any) -> bool:
    """Tell whether a traced module has dropout or batch statistics fixed in it."""
    graph = script.inlined_graph  # whose nodes last only as long as it does
    return any(
        argument.name in _IN_EVALUATION and given.toIValue()
        for node in graph.nodes()
        if node.kind().startswith("aten::") and re.search("train|dropout_p", node.schema())
        for argument, given in zip(
            torch._C.parse_schema(node.schema()).arguments, node.inputs(), strict=False
        )
    )


def as_tensor(features: Array, dtype: Any, device: str) -> Any:
    return torch.from_numpy(np.array(features, order="C")).to(dtype).to(device)
