"""Load a model from a spec's entry or a live object, and find the table's columns that it takes."""

import contextlib
import functools
import hashlib
import inspect
import re
import sys
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from attrisk.core import seeds
from attrisk.core.errors import InputError, did_you_mean, listing
from attrisk.core.locations import Location
from attrisk.data.column import match
from attrisk.formats.manifest import MODEL_LIBRARIES, RESULT_LIBRARIES, installed_versions
from attrisk.formats.summary import AuditedFile
from attrisk.models.adapter import Adapter
from attrisk.models.diagnostics import Diagnostics, naming_model
from attrisk.models.function import UserFunction, find_function
from attrisk.models.kinds import adapt, digest_of, files_of, kind_of, library_of, load_file, reading
from attrisk.models.mlflow.registry import downloaded
from attrisk.models.pickling import packages_of, state_digest
from attrisk.models.preprocess import preprocessed
from attrisk.models.sklearn.files import ObjectFiles, read_object
from attrisk.models.sources import ModelFile, UserCode
from attrisk.spec.model import ModelSpec
from attrisk.spec.sections import FUNCTION_NAME, is_address


@dataclass(frozen=True, eq=False)
class Released:
    """All that somebody gets who is given a model. It stays in the process that loaded it."""

    model: Any = None
    """The object in its file, or in memory. It may be more than the part that answers, as a search is."""
    other_files: Mapping[str, Any] = field(default_factory=dict)
    """The rest of its folder, by name: the object in each file that could be loaded, and else its bytes."""

    def __reduce__(self) -> tuple[type["Released"], tuple[()]]:
        return Released, ()


@dataclass(frozen=True)
class LoadedModel:
    """A model that is loaded and not yet bound to a table: its adapter, with what the spec adds."""

    name: str
    adapter: Adapter
    spec: ModelSpec
    digest: str | None = None
    """Names the file or the live object. None when only its answers can."""
    code: UserCode = field(default_factory=UserCode)
    warnings: tuple[str, ...] = ()
    files: tuple[AuditedFile, ...] = ()
    """Those that it was loaded from, and the user's own modules."""
    released: Released = field(default_factory=Released)
    is_service: bool = False
    """It is an endpoint or a function, and so has no file to release."""
    encoder: Any = None
    """The transformer that its `preprocess` has put in front of it."""

    @functools.cached_property
    def _packages(self) -> set[str] | None:
        found = None if self.adapter.is_remote else packages_of(self.adapter)
        return None if found is None else {*found, *self.adapter.libraries, *self.code.unpickled}

    @property
    def versions(self) -> dict[str, str]:
        """The versions of the model libraries that its answers come from."""
        return installed_versions(*(name for name in MODEL_LIBRARIES if name in (self._packages or ())))

    @property
    def runs_other_code(self) -> bool:
        """Whether its answers can change while its bytes and the libraries' versions stay the same."""
        known = {
            *sys.stdlib_module_names,
            "attrisk",
            "joblib",
            "sklearn",
            *RESULT_LIBRARIES,
            *MODEL_LIBRARIES,
        }
        return self.adapter.is_sealed or self._packages is None or not self._packages <= known

    @property
    def input_names(self) -> tuple[str, ...] | None:
        """What the model calls its inputs; None when it does not say, or only numbers them."""
        names = self.adapter.signature or [feature.name for feature in self.adapter.features or ()]
        if all(name in (place, str(place), f"Column_{place}") for place, name in enumerate(names)):
            return None
        return tuple(map(str, names))

    def inputs_among(self, header: Sequence[str], label: str, aside: Iterable[str] = ()) -> tuple[str, ...]:
        """Find the header's columns that the model takes, in the model's order.

        A model that does not name its inputs takes all but the label, its saved answers and those set
        `aside`.
        """
        with naming_model(self.name):
            label = match(label, header) or label
            left_out = {match(name, header) for name in (*aside, *(self.spec.saved_answers or ()))}
            inputs = self._find_inputs(header, label, left_out)
            if label in inputs:
                raise InputError(f"The label {label!r} is one of its inputs. Is data.label the right column?")
            if len(set(inputs)) < len(inputs):
                twice = next(name for name in inputs if inputs.count(name) > 1)
                raise InputError(f"Two of its inputs match the column {twice!r}. List them under `inputs`.")
            return inputs

    def _find_inputs(
        self, header: Sequence[str], label: str, left_out: Container[str | None]
    ) -> tuple[str, ...]:
        features, names = self.adapter.features, self.input_names
        if self.spec.inputs is not None:
            listed = _columns_for(self.spec.inputs, header)
            if features is not None and len(listed) != len(features):
                raise InputError(f"It takes {len(features)} columns, but `inputs` lists {len(listed)}.")
            by_name = tuple(column_for(name, listed) or "" for name in names or ())
            return by_name if set(by_name) == set(listed) else listed
        if names is not None:
            return _columns_for(names, header)
        if features is not None and {str(feature.name) for feature in features} <= set(header) - {label}:
            return tuple(str(feature.name) for feature in features)
        others = tuple(name for name in header if name != label and name not in left_out)
        if features is not None and len(features) != len(others):
            raise InputError(
                f"It takes {len(features)} unnamed columns; the table has {len(others)} and the label.\n"
                "List them in its order under `inputs`. If they were encoded first, give the encoder as "
                "`preprocess`, or audit a Pipeline that includes it."
            )
        return others


def column_for(name: str, header: Sequence[str]) -> str | None:
    """Find the column that a model's input stands for. LightGBM and ONNX replace punctuation in names."""
    if found := match(name, header):
        return found
    alike = [column for column in header if _letters(column) == _letters(name)]
    return alike[0] if len(alike) == 1 and _letters(name) else None


def _letters(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold()


def _columns_for(names: Sequence[str], header: Sequence[str]) -> tuple[str, ...]:
    exact = set(header)
    found = {name: name if name in exact else column_for(name, header) for name in names}
    absent = [name for name, column in found.items() if column is None]
    if not absent:
        return tuple(column for column in found.values() if column is not None)
    unused = [column for column in header if column not in found.values()]
    if any(name.startswith(f"{column}_") for name in absent for column in unused):
        fix = "It was trained on encoded columns: audit a Pipeline with the encoder, or the encoded table."
    else:
        fix = did_you_mean(absent[0], unused).strip() or f"The table has {listing(header)}."
        fix += " If the table only names them otherwise, list its names in the model's order under `inputs`."
    raise InputError(f"It takes columns that the table lacks: {listing(absent)}.\n{fix}")


def load_model(
    name: str, spec: ModelSpec, *, trust_pickle: bool, imports: Sequence[str] = (), folder: str | None = None
) -> LoadedModel:
    """Load the model that a spec names. `folder` is where its own modules are looked for first."""
    if spec.url is not None:
        from attrisk.models.endpoints.adapter import open_endpoint

        # A gateway may choose the model by a plain header. Credentials may change, so they are left out.
        routing = sorted((header.lower(), value) for header, value in spec.headers.items())
        digest = seeds.digest(spec.url, spec.output, *routing)
        with naming_model(name):
            return LoadedModel(name, open_endpoint(spec.url, spec), spec, digest, is_service=True)
    with naming_model(name):
        code, diagnostics = UserCode(), Diagnostics(spec.waive)
        contents: dict[str, bytes] = {}
        for module in imports:
            code.add(module, folder)
        if spec.function is not None:
            live = find_function(spec.function, code, folder)
            adapter, identity, released = adapt(live), spec.function, _in_memory(live)
        elif spec.path is not None:
            file = ModelFile(_location(spec.path), trust_pickle, code, diagnostics)
            adapter, identity = load_file(file), digest_of(file)
            contents = {name: one.content for name, one in files_of(file).items()}
            released = _on_disk(file)
        else:
            raise InputError("Say where it is, with path, url or function.")
        encoder = None
        if spec.preprocess is not None:
            given, read, named = _load_encoder(
                spec, folder, ModelFile(Location.of("."), trust_pickle, code, diagnostics)
            )
            whole = preprocessed(given, released.model)
            adapter, released, encoder = adapt(whole), replace(released, model=whole), whole.steps[0][1]
            identity, contents = seeds.digest(identity, named), contents | read
    adapter.is_sealed |= bool(code.sources)  # the modules that these import in turn are not read
    contents |= {f"{module}.py": text for module, text in code.sources.items() if text is not None}
    files = tuple(
        AuditedFile(
            role=f"model {name}", name=path, size=len(content), sha256=hashlib.sha256(content).hexdigest()
        )
        for path, content in contents.items()
    )
    sources = {module: (text or b"").hex() for module, text in code.sources.items()}
    return LoadedModel(
        name,
        adapter,
        spec,
        seeds.digest(identity, sources),
        code,
        (*diagnostics.warnings, *adapter.choose_trees(spec.trees)),
        files,
        released,
        is_service=spec.function is not None,
        encoder=encoder,
    )


def _load_encoder(spec: ModelSpec, folder: str | None, like: ModelFile) -> tuple[Any, dict[str, bytes], str]:
    """Load a model's `preprocess` with the trust of a file `like` it. Also gives its file and its name."""
    if (file := encoder_file(spec)) is None:
        given: Any = spec.preprocess
        if isinstance(given, str):
            return find_function(given, like.code, folder), {}, given
        return given, {}, UserFunction(given).digest()
    file = replace(like, location=file.location)
    if not isinstance(kind_of(file).library(), ObjectFiles):
        raise InputError(
            f"Its `preprocess`, {file}, must be a skops, joblib or pickle file of a transformer."
        )
    with reading(file):
        return read_object(file), {file.location.name: file.content}, file.digest()


def wrap_model(
    name: str, live: Any, spec: ModelSpec, *, trust_pickle: bool = False, folder: str | None = None
) -> LoadedModel:
    """Take a model that is in memory. One that lies on a GPU gets one, unless `resources` says not."""
    code, encoder = UserCode(), None
    with naming_model(name):
        if spec.preprocess is not None:
            live = preprocessed(
                _load_encoder(spec, folder, ModelFile(Location.of("."), trust_pickle, code))[0], live
            )
            encoder = live.steps[0][1]
        adapter = adapt(live)
    if adapter.was_on_gpu and spec.resources.gpus is None:
        spec = spec.model_copy(update={"resources": spec.resources.model_copy(update={"gpus": 1})})
    return LoadedModel(
        name,
        adapter,
        spec,
        state_digest(adapter.identity()),
        code,
        tuple(adapter.choose_trees(spec.trees)),
        released=_in_memory(adapter.fitted() if adapter.was_on_gpu else live),
        is_service=_is_function(live),
        encoder=encoder,
    )


def _is_function(live: Any) -> bool:
    return inspect.isroutine(live) or isinstance(live, functools.partial)


def _in_memory(live: Any) -> Released:
    """Take a model, or the owner of a method. What a plain function reaches is no model's file."""
    model = getattr(live, "__self__", None) if _is_function(live) else live
    return Released(library_of(model).as_saved(model))


def _on_disk(file: ModelFile) -> Released:
    """Take what loading a file or folder has opened, and the rest of a folder."""
    loaded = [replace(file, location=Location.of(place)) for place in file.opened]
    read = {str(one) for own in loaded for one in files_of(own).values()}
    names = [name for name in file.files() if str(file / name) not in read] if file.is_folder else []
    return Released(next(iter(file.opened.values()), None), {name: _opened(file / name) for name in names})


def _opened(file: ModelFile) -> Any:
    """Load any object that a file beside a model holds, as far as the spec trusts it, or give its bytes."""
    is_text = file.location.name.endswith((".txt", ".json"))  # which only its start makes a model's
    with contextlib.suppress(InputError):
        if not is_text or re.match(kind_of(file).start or b"", file.content):
            load_file(replace(file, diagnostics=Diagnostics()))
    return file.opened.get(str(file), file.content)


def model_file(spec: ModelSpec) -> ModelFile | None:
    """Find a model's file or folder; None for an endpoint, a function or a model in memory."""
    return None if spec.path is None else ModelFile(_location(spec.path))


def encoder_file(spec: ModelSpec) -> ModelFile | None:
    """Find the file that a model's `preprocess` names, if it names one."""
    given = spec.preprocess
    return (
        ModelFile(Location.of(given))
        if isinstance(given, str) and not FUNCTION_NAME.fullmatch(given)
        else None
    )


def model_file_digest(spec: ModelSpec) -> str | None:
    """Hash a model's files without loading them; None for an endpoint, or if a function is a part of it."""
    file, encoder = model_file(spec), encoder_file(spec)
    if file is None or (spec.preprocess and not encoder):
        return None
    return seeds.digest(digest_of(file), encoder.digest()) if encoder else digest_of(file)


def _location(path: str) -> Location:
    if is_address(path):
        return downloaded(path)
    location = Location.of(path)
    if re.search(r"[?#@]", path) and not (location.is_file() or location.is_folder()):
        raise InputError(
            "There is no such file. If it is an endpoint, start its URL with http:// or https://."
        )
    return location.parent if location.name == "MLmodel" else location
