"""Where a model is loaded from: its file or folder, and the user's own modules that it needs."""

import contextlib
import hashlib
import importlib
import importlib.util
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from attrisk.core import seeds
from attrisk.core.errors import InputError, did_you_mean, raise_if_passing
from attrisk.core.locations import Location
from attrisk.models.diagnostics import Diagnostics, UntrustedError, error_summary, install_advice

_imported: dict[str, tuple[Path, bytes | None]] = {}
"""The files imported so far. A scan lives long, and two of its specs may each have a `model.py`."""


@dataclass
class UserCode:
    """What must be importable before a model can be unpickled, in the driver and again in each worker."""

    folders: list[str] = field(default_factory=list)
    sources: dict[str, bytes | None] = field(default_factory=dict)
    """Each module's name, with its text if it is one plain file."""
    unpickled: set[str] = field(default_factory=set)
    """The packages that unpickling it called. What they give need not show where it came from."""
    carried: dict[str, dict[str, bytes]] = field(default_factory=dict)
    """The files of those `folders` that a worker on another host may not see."""

    def add_folder(self, folder: str) -> None:
        """Make a folder's modules importable, here and in the workers."""
        if folder not in self.folders:
            self.folders.append(folder)
        if folder not in sys.path:
            sys.path.append(folder)

    def add(self, name: str, folder: str | None) -> ModuleType:
        """Import a module, given by its name or as a `.py` file. It is looked for beside the spec first."""
        home = Path(folder or ".").resolve()
        if name.endswith(".py"):
            home, name = (home / name).parent, Path(name).stem
        self.add_folder(str(home))
        own = home / f"{name}.py"
        _forget_if_stale(name, own)
        try:
            with _first_on_path(str(home)):
                module = importlib.import_module(name)
        except ModuleNotFoundError as error:
            if f"{name}.".startswith(f"{error.name}."):
                raise InputError(f"There is no module {name!r} in {home} or among those installed.") from None
            raise InputError(f"The module {name!r} needs {install_advice(error)}") from None
        except (Exception, SystemExit) as error:
            raise InputError(f"Importing the module {name!r} failed: {error_summary(error)}.") from None
        file = Path(getattr(module, "__file__", None) or "")
        if own.is_file() and file != own:
            raise InputError(f"{own} has the name of a module that is already in use. Rename the file.")
        self.sources[name] = file.read_bytes() if file.suffix == ".py" else None
        if file == own:
            _imported[name] = (own, self.sources[name])
        return module

    def modules(self) -> Sequence[ModuleType]:
        return [sys.modules[name] for name in self.sources]

    def restore(self) -> None:
        """Import the same modules in a worker. One that the worker cannot see is made from its text."""
        for folder, files in self.carried.items():
            if folder not in sys.path and not Path(folder).is_dir():
                sys.path.append(unpacked(files, UserCode))
        sys.path.extend(folder for folder in self.folders if folder not in sys.path)
        importlib.invalidate_caches()
        for name, source in self.sources.items():
            if source is None or "." in name:
                importlib.import_module(name)
            elif name in _imported and _imported[name][1] == source:
                continue
            else:
                self._restore_file(name, source)

    def _restore_file(self, name: str, source: bytes) -> None:
        files = [Path(folder, f"{name}.py") for folder in self.folders]
        own = next((file for file in files if file.is_file()), None)
        if own is None and name not in _imported and (name in sys.modules or importlib.util.find_spec(name)):
            importlib.import_module(name)
            return
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(own or f"{name}.py")
        exec(compile(source, module.__file__, "exec"), module.__dict__)
        _imported[name] = (Path(module.__file__), source)


def unpacked(files: Mapping[str, bytes], owner: object) -> str:
    """Write files to a temporary folder, which lasts as long as its owner."""
    folder = tempfile.mkdtemp(prefix="attrisk-model-")
    weakref.finalize(owner, shutil.rmtree, folder, ignore_errors=True)
    for name, content in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(content)
    return folder


def _forget_if_stale(name: str, file: Path) -> None:
    if name in _imported and _imported[name] != (file, file.read_bytes() if file.is_file() else None):
        # Bytecode is dated to the second, so it can outlive a quick edit.
        with contextlib.suppress(OSError):
            Path(importlib.util.cache_from_source(str(file))).unlink()
        sys.modules.pop(name, None)
        del _imported[name]


@contextlib.contextmanager
def _first_on_path(folder: str) -> Iterator[None]:
    """Put a folder first on the path for one import. It must not shadow a library that is loaded later."""
    sys.path.insert(0, folder)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(folder)


@dataclass(frozen=True)
class ModelFile:
    """A model's file or folder, with what the spec allows when it is loaded."""

    location: Location
    is_trusted: bool = False
    code: UserCode = field(default_factory=UserCode)
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    opened: dict[str, Any] = field(default_factory=dict)
    """The whole object in each file that has been loaded, by the file's location."""

    def __str__(self) -> str:
        return str(self.location)

    def __truediv__(self, name: str) -> "ModelFile":
        return replace(self, location=self.location / name)

    @cached_property
    def is_folder(self) -> bool:
        return self.location.is_folder()

    @cached_property
    def content(self) -> bytes:
        try:
            if not self.location.is_file():
                hint = did_you_mean(self.location.name, self.location.parent.names())
                raise InputError(f"There is no file {self}.{hint}")
            return self.location.read_bytes()
        except OSError as error:
            raise_if_passing(error, self)
            raise InputError(f"{self} cannot be read: {error.strerror or error}") from None

    def files(self) -> list[str]:
        """List a folder's files, without the bytecode that loading it leaves behind."""
        return [name for name in self.location.files() if "__pycache__" not in name]

    def digest(self) -> str:
        if self.is_folder:
            return seeds.digest({name: (self / name).digest() for name in self.files()})
        return hashlib.sha256(self.content).hexdigest()

    def need_trust(self, reason: str) -> None:
        """Refuse to load what can run code, unless the spec trusts it."""
        if not self.is_trusted:
            raise UntrustedError(
                f"{self} {reason}, so loading it can run any code.\n"
                "If you trust whoever made it, set `trust_pickle: true` in the spec."
            )
