"""From a spec's entry, or a live object, to a `Model`."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from attrisk import seeds
from attrisk.errors import InputError
from attrisk.locations import Location
from attrisk.spec.model import ModelSpec
from attrisk.targets.failures import Doubts, about
from attrisk.targets.kinds.function import find_function
from attrisk.targets.kinds.table import adapt, load_stored
from attrisk.targets.model import Model
from attrisk.targets.parts import state_digest
from attrisk.targets.stored import Stored
from attrisk.targets.usercode import UserCode


def load_model(
    name: str, spec: ModelSpec, *, trust_pickle: bool, imports: Sequence[str] = (), folder: str | None = None
) -> Model:
    """Load the model that a spec names. `folder` is where its own modules are looked for first."""
    if spec.url is not None:
        from attrisk.targets.endpoints.opening import open_endpoint

        with about(name):
            return Model(name, open_endpoint(spec.url, spec), spec, seeds.digest(spec.url, spec.output))
    with about(name):
        code, doubts = UserCode(), Doubts(spec.waive)
        for module in imports:
            code.add(module, folder)
        if spec.function is not None:
            adapter, identity = adapt(find_function(spec.function, code, folder)), spec.function
        elif spec.path is not None:
            stored = Stored(_location(spec.path), trust_pickle, code, doubts)
            adapter, identity = load_stored(stored), stored.digest()
        else:
            raise InputError("Say where it is, with path, url or function.")
    adapter.is_sealed |= bool(code.sources)  # the modules that these import in turn are not read
    sources = {module: (text or b"").hex() for module, text in code.sources.items()}
    return Model(name, adapter, spec, seeds.digest(identity, sources), code, tuple(doubts.warnings))


def wrap_model(name: str, live: Any, spec: ModelSpec, like: pd.DataFrame | None = None) -> Model:
    """Take a model that is in memory. `like` is the DataFrame that it was trained on, if there is one."""
    with about(name):
        adapter = adapt(live)
    dtypes = {} if like is None else {str(column): dtype for column, dtype in like.dtypes.items()}
    return Model(name, adapter, spec, state_digest(adapter.identity()), dtypes=dtypes)


def stored_digest(spec: ModelSpec) -> str | None:
    """Names a model's file or folder without loading it; None for an endpoint or a function."""
    return None if spec.path is None else Stored(_location(spec.path)).digest()


def _location(path: str) -> Location:
    if "models:/" in path or "runs:/" in path:
        raise InputError("Download it first, with `mlflow artifacts download`, and give the folder's path.")
    location = Location.of(path)
    return location.parent if location.name == "MLmodel" else location
