"""Write a drafted spec as commented YAML. Users' names and values stay text, whatever they hold."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from attrisk.spec.audit import SensitiveSpec
from attrisk.spec.loading import dump_yaml
from attrisk.spec.model import ModelSpec
from attrisk.spec.sections import FUNCTION_NAME, SplitSpec, is_address

_COMMENTS_START = 40


@dataclass(frozen=True)
class Draft:
    """What `attrisk init` found. Paths start from the working folder."""

    train: str
    holdout: str | None
    sheet: str | None
    split: SplitSpec | None
    person: str | None
    label: str
    model: ModelSpec
    trust_pickle: bool | None
    """None when the model does not need it."""
    imports: tuple[str, ...]
    sensitive: tuple[SensitiveSpec, ...]
    subgroups: tuple[str, ...]
    can_refit: bool = False
    notes: tuple[str, ...] = ()

    @property
    def has_policy(self) -> bool:
        """A limit takes people whom a model never saw: a holdout, or those that a refit leaves out."""
        return bool(self.can_refit or self.holdout or (self.split and self.split.holdout))


def spec_text(draft: Draft, folder: Path) -> str:
    """Render a draft as YAML. `folder` is where the spec will lie."""
    return "".join(f"{line}\n" for line in _lines(draft, folder))


def _lines(draft: Draft, folder: Path) -> Iterator[str]:
    yield "# A first guess by `attrisk init`. Paths start from this file's folder."
    yield "data:"
    yield _noted(f"  train: {_path(draft.train, folder)}", "the records that the model was trained on")
    holdout = f"holdout: {_path(draft.holdout, folder)}" if draft.holdout else "# holdout: test.csv"
    if (split := draft.split) is None:
        use = "optional" if draft.can_refit else "needed to tell memorisation"
        yield _noted(f"  {holdout}", f"records that it never saw; {use}")
    else:
        keys = ", ".join(f"{key}: {_scalar(value)}" for key, value in split.model_dump().items())
        yield _noted(f"  split: {{{keys}}}", "tells the training records from the holdout")
    if draft.person is not None:
        yield _noted(f"  person: {_scalar(draft.person)}", "it repeats, so some people have several records")
    if draft.sheet is not None:
        yield f"  sheet: {_scalar(draft.sheet)}"
    yield _noted(f"  label: {_scalar(draft.label)}", "the column that it predicts")
    yield "models:"
    yield from _model(draft.model, folder)
    if not draft.can_refit:
        yield _noted("    # trainer: train:fit", "fit(X, y, seed) -> model, if attrisk cannot refit it")
    if draft.trust_pickle is not None:
        trust = f"trust_pickle: {str(draft.trust_pickle).lower()}"
        yield _noted(trust, "this model loads only if true; loading it can run any code")
    if draft.imports:
        yield _noted(
            f"imports: {_list(_module(name, folder) for name in draft.imports)}",
            "your own code that it needs",
        )
    yield _noted("sensitive:", "what an attacker tries to infer; name your own")
    yield from (f"  - {_sensitive(entry)}" for entry in draft.sensitive)
    subgroups = f"subgroups: {_list(draft.subgroups)}" if draft.subgroups else "# subgroups: [sex, age]"
    yield _noted(subgroups, "shows who is most exposed")
    yield _noted("release: file", "whoever gets it can read it; write service if it is only queried")
    yield from _policy(draft)


def _policy(draft: Draft) -> Iterator[str]:
    """Draft the limits that suit most models. One that could never be met is left off."""
    off = "" if draft.has_policy else "# "
    status = (
        "add it once there is a holdout or a trainer"
        if off
        else "exit status 3 when breached, 4 when undecided"
    )
    yield _noted(f"{off}policy:", status)
    yield _noted(f"{off}  max_memorisation: 0.10", "how much more it may tell about its own training records")
    found = "the share of its training people who can be picked out"
    if draft.can_refit:
        yield _noted("  max_membership: 0.05", f"{found}; refits it many times")
    else:
        yield _noted("  # max_membership: 0.05", f"{found}; needs a trainer")
    yield "  # Other figures are MCC: 0 is chance, 1 is always right. If strangers query it, limit what it"
    yield '  # passes on of the population. Below "With no model", that usually means dropping the column.'
    yield "  # max_exposure: 0.30"


def _model(model: ModelSpec, folder: Path) -> Iterator[str]:
    stem = Path(re.sub(r"^models:/([^/@]+).*", r"\1", model.path or "")).stem
    name = re.sub(r"\W+", "-", stem).strip("-")
    yield f"  {_scalar(name or 'model')}:"
    if model.path is not None:
        yield f"    path: {_path(model.path, folder)}"
    elif model.function is not None:
        yield f"    function: {_scalar(_function(model.function, folder))}"
    else:
        yield f"    url: {_scalar(model.url or '')}"
        yield _noted("    # token_env: MODEL_TOKEN", "the variable that holds a bearer token")
    if (encoder := model.preprocess) is not None:
        is_named = FUNCTION_NAME.fullmatch(encoder)
        yield f"    preprocess: {_scalar(_function(encoder, folder)) if is_named else _path(encoder, folder)}"
    if isinstance(model.trainer, str):
        yield f"    trainer: {_scalar(_function(model.trainer, folder))}"
    if model.path is None:
        yield _noted("    # inputs: [age, sex]", "if it does not take every column but the label")
    if model.classes is not None:
        yield _noted(f"    classes: {_list(model.classes)}", "what its classes 0, 1, ... seem to stand for")
    if model.categories:
        yield _noted("    # categories:", "in the order of their codes in training; these are sorted")
        yield from (f"    #   {_scalar(name)}: {_list(values)}" for name, values in model.categories.items())


def _sensitive(entry: SensitiveSpec) -> str:
    column = _scalar(entry.column)
    if isinstance(entry.one_hot, tuple):
        return f"{{column: {column}, one_hot: {_list(entry.one_hot)}}}"
    return f"{{column: {column}, bins: {entry.bins}}}" if entry.bins else column


def _function(reference: str, folder: Path) -> str:
    module, _, name = reference.rpartition(":")
    return f"{_module(module, folder)}:{name}"


def _module(module: str, folder: Path) -> str:
    """Name a module. One in the working folder is named by its path if the spec lies elsewhere."""
    file = Path(module if module.endswith(".py") else f"{module}.py")
    is_beside = file.resolve().parent == folder.resolve() and not module.endswith(".py")
    return module if is_beside or not file.is_file() else _relative(str(file), folder)


def _path(path: str, folder: Path) -> str:
    return _scalar(path if "://" in path or is_address(path) else _relative(path, folder))


def _relative(path: str, folder: Path) -> str:
    given, home = Path(path).expanduser(), folder.resolve()
    whole = given.parent.resolve() / given.name
    return (
        str(whole) if given.is_absolute() and not whole.is_relative_to(home) else os.path.relpath(whole, home)
    )


def _scalar(text: str) -> str:
    return _list([text])[1:-1]


def _list(texts: Iterable[str]) -> str:
    return dump_yaml(list(texts), inline=True).removesuffix("\n")


def _noted(line: str, comment: str) -> str:
    return f"{line.ljust(_COMMENTS_START - 2)}  # {comment}"
