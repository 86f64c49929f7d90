"""PyTorch modules: in memory, exported, as TorchScript or saved whole."""

import contextlib
import copyreg
import io
import logging
import pickle
import warnings
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import torch
from torch.jit import _script, _serialization, _trace  # PyTorch 2.16 no longer has their public names

from attrisk.core.arrays import Array, on_host
from attrisk.core.errors import InputError
from attrisk.data.column import Column
from attrisk.models import function
from attrisk.models.adapter import Adapter, Feature
from attrisk.models.answers import RawAnswers
from attrisk.models.insides import Inside
from attrisk.models.kinds import Library, is_network
from attrisk.models.network import side_by_side
from attrisk.models.pytorch.modules import (
    Signature,
    as_module,
    copy_on,
    is_exported,
    is_on_gpu,
    ready,
    training_steps,
    unit_device,
    was_traced_in_training,
)
from attrisk.models.pytorch.network import Manner, TorchNetwork
from attrisk.models.recipe import NoRecipe, Recipe
from attrisk.models.sklearn.files import with_own_classes
from attrisk.models.sources import ModelFile

_SAVE_IT = (
    'Save the network as: torch.export.save(torch.export.export(net.eval(), (torch.zeros(2, n),)), "net.pt2")'
)
_EXPORTED, _SCRIPT, _PICKLED = "a torch.export archive", "TorchScript", "a pickled module"


class TorchAdapter(Adapter):
    """A bare module. It is asked through a copy, so the user's own keeps its mode and its device."""

    kind = "PyTorch"
    libraries = ("torch",)
    gives_labels = False
    has_network = True

    def __init__(self, model: Any) -> None:
        if isinstance(model, torch.jit.ScriptModule) and was_traced_in_training(model):
            raise InputError(
                "It was traced in training mode, so dropout or batch statistics change its answers. Call "
                "net.eval(), and trace it again."
            )
        self.was_on_gpu = is_on_gpu(model)
        self.model = self.native = LIBRARY.as_saved(model)
        self._manner: Manner | None = None
        self._networks: dict[str, TorchNetwork] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_networks": {}}

    def features_for(self, columns: Sequence[Column | None]) -> tuple[Feature, ...]:
        return tuple(Feature(place, "number") for place in range(len(columns)))

    def predict(self, frame: Any) -> RawAnswers:
        return self.network(frame).answers(frame)

    def network(self, example: Any) -> TorchNetwork:
        if (device := unit_device()) not in self._networks:
            self._networks[device] = TorchNetwork(self.model, example, device, self._manner)
            self._manner = self._networks[device].manner
        return self._networks[device]

    def recipe(self) -> Recipe:
        raise NoRecipe("it is a PyTorch network, which does not say how it was trained")

    def fitted(self) -> Any:
        return self.model


class PyTorch(Library):
    def load(self, file: ModelFile) -> Adapter:
        """Read a file. PyTorch's loaders can run code from any of them but a state dict."""
        if (form := _form_of(file)) is _PICKLED and _holds_only_weights(file):
            raise InputError(
                f"{file} holds only weights, which do not say how the answers are made.\n{_SAVE_IT}"
            )
        file.need_trust(f"is {form}")
        with _quietly():
            model = file.opened[str(file)] = with_own_classes(file, lambda: _READERS[form](file.content))
        if not isinstance(model, torch.nn.Module | torch.export.ExportedProgram):
            raise InputError(f"{file} holds only weights, or more than the network.\n{_SAVE_IT}")
        if is_exported(model) and any(training_steps(as_module(model))):
            file.diagnostics.warn(
                f"{file} was exported in training mode, and is audited in evaluation mode. Call net.eval() "
                "before you export the model that you serve."
            )
        return self.wrap(model)

    def wrap(self, live: Any) -> Adapter:
        """Adapt a module. One that has scikit-learn's methods is given the records themselves."""
        return TorchAdapter(live) if is_network(live) else function.LIBRARY.wrap(live)

    def as_saved(self, live: Any) -> Any:
        """Give it in a form that any process can unpickle: on the CPU, and an exported graph as a program."""
        if isinstance(live, torch.fx.GraphModule) and is_exported(live):
            return _exported(copy_on(live, "cpu"), Signature.of_exported(live))
        if isinstance(live, torch.export.ExportedProgram):
            from torch.export.passes import move_to_device_pass

            return move_to_device_pass(_read_exported(_written(live)), "cpu") if is_on_gpu(live) else live
        return copy_on(live, "cpu") if is_on_gpu(live) else live

    def in_form_of(self, model: Any, original: ModelFile, example: Any) -> Any:
        """Export or script a module as the original was. The file gets no record, and takes any batch."""
        form = _form_of(original)
        if not isinstance(model, torch.nn.Module) or is_exported(model) or form is _PICKLED:
            return model
        signature, module = TorchAdapter(model).network(example).signature, ready(model, "cpu")
        positional, named = signature.zeros()
        # Whatever these raise, the model is then saved as a pickle, and its owner is told so.
        with _quietly(), contextlib.suppress(Exception):
            if form is _EXPORTED:
                return _exported(module, signature)
            with contextlib.suppress(Exception):
                return _script.script(module)
            with warnings.catch_warnings(action="error", category=torch.jit.TracerWarning):
                return _trace.trace(module, positional or None, example_kwarg_inputs=named or None)
        return model

    def save(self, model: Any, original: ModelFile, dropped: Collection[str]) -> bytes | None:
        if not isinstance(model, torch.nn.Module | torch.export.ExportedProgram):
            return None
        if isinstance(model, torch.export.ExportedProgram):
            return _written(model) if _form_of(original) is _EXPORTED else None
        form = _SCRIPT if isinstance(model, torch.jit.ScriptModule) else _PICKLED
        return _written(ready(model, "cpu")) if form is _form_of(original) else None

    def look_into(self, part: Any) -> Inside | None:
        if isinstance(part, torch.Tensor):
            return _inside_tensor(part)
        if isinstance(part, torch.export.ExportedProgram):
            return _inside_exported(part)
        if isinstance(part, torch.jit.ScriptModule):
            return Inside(_state_of_script(part))
        if isinstance(part, torch.fx.GraphModule):
            constants = {name: one for name, one in vars(part).items() if torch.is_tensor(one)}
            return Inside({**part.state_dict(keep_vars=True), **constants})
        return None


LIBRARY = PyTorch()


def _exported(module: Any, signature: Signature) -> Any:
    """Export a module for as many sizes of batch as it allows."""
    example = signature.zeros()
    shapes = torch.export.ShapesCollection()
    for one in torch.utils._pytree.tree_leaves(example):
        shapes[one] = {0: torch.export.Dim.AUTO}
    with _quietly():
        return torch.export.export(module, *example, dynamic_shapes=shapes)


def _form_of(file: ModelFile) -> str:
    if not file.content.startswith(b"PK"):
        return _PICKLED
    names = {name.rpartition("/")[2] for name in zipfile.ZipFile(io.BytesIO(file.content)).namelist()}
    if "archive_format" in names or "serialized_exported_program.json" in names:
        return _EXPORTED
    return _SCRIPT if "constants.pkl" in names else _PICKLED


def _holds_only_weights(file: ModelFile) -> bool:
    if file.location.name.endswith(".safetensors"):
        return True
    with _quietly(), contextlib.suppress(pickle.UnpicklingError):
        return isinstance(
            torch.load(io.BytesIO(file.content), "cpu", weights_only=True), Mapping | torch.Tensor
        )
    return False


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Drop PyTorch's warnings and the tracebacks that it logs."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _read_exported(content: bytes) -> Any:
    with _quietly():
        return torch.export.load(io.BytesIO(content))


def _read_script(content: bytes) -> Any:
    with _quietly():
        return _serialization.load(io.BytesIO(content), "cpu")


def _read_pickled(content: bytes) -> Any:
    return torch.load(io.BytesIO(content), "cpu", weights_only=False)


_READERS = {_EXPORTED: _read_exported, _SCRIPT: _read_script, _PICKLED: _read_pickled}


def _written(model: Any) -> bytes:
    stream = io.BytesIO()
    with _quietly():
        if isinstance(model, torch.export.ExportedProgram):
            torch.export.save(model, stream)
        elif isinstance(model, torch.jit.ScriptModule):
            _serialization.save(model, stream)
        else:
            torch.save(model, stream, cloudpickle)
    return stream.getvalue()


# These travel to workers as their files do. PyTorch's loaders read them, so a pickle needs nothing of ours.
copyreg.pickle(
    torch.export.ExportedProgram, lambda model: (torch.export.load, (io.BytesIO(_written(model)),))
)
for _type in (torch.jit.RecursiveScriptModule, torch.jit.TopLevelTracedModule):
    copyreg.pickle(_type, lambda model: (_serialization.load, (io.BytesIO(_written(model)),)))


def _inside_tensor(tensor: Any) -> Inside:
    """Show a tensor. A view, such as `X[:8]`, is saved with all of the tensor that it was taken from."""

    def numbers(one: Any) -> Array:
        return on_host(one.float() if one.dtype == torch.bfloat16 else one)

    if tensor.layout != torch.strided:
        return Inside([numbers(tensor.to_dense())])
    whole = tensor.new_empty(0).set_(tensor.untyped_storage())
    if len(whole) <= tensor.numel():
        return Inside([numbers(tensor)])
    widths = {one for one in (*tensor.stride()[:1], *tensor.shape[-1:]) if one > 1 and len(whole) % one == 0}

    def cut_loose() -> None:
        tensor.data = tensor.data.clone()

    tables = [numbers(whole).reshape(-1, one) for one in widths]
    return Inside(
        {"a view": numbers(tensor), "the tensor behind a view": tables},
        unread=f"a view of {len(whole):,} numbers, which are saved with it",
        remove_records=cut_loose,
    )


def _inside_exported(program: Any) -> Inside:
    """Show its weights, and the example that it was exported with, which is often a batch of real records."""
    state = {**program.state_dict, **program.constants}
    leaves = torch.utils._pytree.tree_leaves(program.example_inputs)
    examples = {place: on_host(one.double()) for place, one in enumerate(leaves) if torch.is_tensor(one)}
    views = [one for one in leaves if torch.is_tensor(one) and one.untyped_storage().nbytes() > one.nbytes]
    state |= {f"example {place}": one for place, one in enumerate(views)}
    if not any(np.any(one) for one in examples.values()):
        return Inside(state)

    def remove() -> None:
        program.example_inputs = torch.utils._pytree.tree_map_only(
            torch.Tensor, torch.zeros_like, program.example_inputs
        )

    return Inside({**state, "example_inputs": pd.DataFrame(side_by_side(examples))}, remove_records=remove)


def _state_of_script(script: Any) -> dict[str, Any]:
    """List its weights, its other attributes, and the constants in its code."""
    state = dict(script.state_dict(keep_vars=True))
    for name, part in script.named_modules():
        for attribute in torch._C.ConcreteModuleType.from_jit_type(part._c._type()).get_attributes():
            state.setdefault(f"{name}.{attribute}".lstrip("."), part._c.getattr(attribute))
    graph = script.inlined_graph  # whose nodes last only as long as it does
    nodes = graph.findAllNodes("prim::Constant")
    constants = [one.t("value") for one in nodes if one.hasAttribute("value") and one.kindOf("value") == "t"]
    return state | {"constants": constants}
