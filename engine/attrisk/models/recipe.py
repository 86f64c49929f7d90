"""Recipes, which fit new models as a target was fitted, and ladders, which make a recipe stricter.

A ladder runs from a little stricter than usual to very strict. No rung is looser than the model itself.
"""

import contextlib
import keyword
import math
import re
import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from attrisk.core import seeds
from attrisk.core.arrays import Array, Floats
from attrisk.core.errors import InputError, did_you_mean
from attrisk.core.threads import has_gpu, within_allowed

STORED_SETTINGS = "the settings stored in the model"

RUNGS = 8
LEAF = (5, 10, 20, 40, 80, 160, 320, 640)
BOOSTED_LEAF = (20, 20, 40, 40, 80, 80, 160, 320)
DEPTH = (5, 4, 4, 3, 3, 2, 2, 2)
LEAVES = (24, 16, 12, 8, 6, 4, 4, 3)
RATE_TIMES_ROUNDS = (20, 15, 10, 10, 7, 7, 5, 3)  # the learning rate times the number of rounds
WEIGHT_DECAY = (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 1.0, 10.0)  # the last are for AdamW, which needs more
_SHARE_OF_EPOCHS = (1, 0.75, 0.5, 0.4, 0.3, 0.2, 0.15, 0.1)
_ROUNDS = ("num_boost_round", "iterations", "n_estimators", "num_trees", "max_iter")
_POOLING = ("min_frequency", "min_df", "handle_unknown", "unknown_value")
_LOSSES = ("loss", "objective", "loss_function")
_QUANTILES = ("quantile", "q", "quantile_alpha", "alpha")  # the last two only beside a quantile's loss
_MEDIAN = re.compile(r"mae|(regression_)?l1|(reg:|mean_)?absolute_?error")

Step: TypeAlias = Callable[[int, "Learner", int], dict[str, Any]]
"""From a rung's place, a learner and its number of records to the settings that differ from its own there."""
Ladders: TypeAlias = Mapping[str, Sequence[Step]]
"""By the classes that they apply to. The first entry that names one of a model's classes is its ladder."""
Aliases: TypeAlias = Sequence[tuple[str, ...]]
"""The names of each setting that has several. Its main name comes first, and the earlier of two counts."""


class NoRecipe(Exception):
    """A model cannot be fitted again. The message is a clause that says why, such as "it is an endpoint"."""


@dataclass(frozen=True)
class Learner:
    """A part of a recipe that can be made stricter, such as the forest at the end of a pipeline."""

    prefix: str
    """What goes before the name of one of its settings, such as `forest__`."""
    settings: Mapping[str, Any]
    ladder: Sequence[Step]
    is_open_ended: bool
    """It lists only the settings that were given, so another name may still be right."""
    aliases: Aliases = ()


@dataclass(frozen=True)
class Hyperparameter:
    """The usual step of a ladder: one setting, and its value on each rung."""

    names: tuple[str, ...]
    """The first of these that the model sets, or else the first."""
    rungs: Sequence[float]
    rule: Callable[[Any, float, Learner, int], Any]
    """From the model's own value, the rung's, the learner and its number of records to the new value."""
    default: float | None = None
    """What the library takes where the model sets nothing."""

    def __call__(self, rung: int, learner: Learner, records: int) -> dict[str, Any]:
        settings = learner.settings
        name = next((one for one in self.names if settings.get(one) is not None), self.names[0])
        own = self.default if settings.get(name) is None else settings[name]
        # A subclass may have fixed the setting, and a word or a schedule cannot be compared with a rung.
        if not (name in settings or learner.is_open_ended) or not isinstance(own, Real | None):
            return {}
        new = self.rule(own, self.rungs[rung], learner, records)
        return {} if new == own else {name: new}


def at_least(own: Any, rung: float, learner: Learner, records: int) -> Any:
    return max(own or 0, rung)


def at_most(own: Any, rung: float, learner: Learner, records: int) -> Any:
    return rung if own is None or own <= 0 else min(own, rung)  # none, 0 and -1 mean no limit


def records_at_least(own: Any, rung: float, learner: Learner, records: int) -> Any:
    """Raise a number of records, which the model may give as a share, to at most a sixth of them all."""
    wanted = min(rung, max((size for size in LEAF if 6 * size <= records), default=1))
    return own if (own * records if own < 1 else own) >= wanted else wanted


def total_rate_at_most(own: Any, rung: float, learner: Learner, records: int) -> Any:
    """Cap the learning rate, so that it times the number of rounds is at most the rung's value."""
    rounds = next(filter(None, map(learner.settings.get, _ROUNDS)), 100)
    return min(own, float(f"{rung / rounds:.3g}"))


def fewer_epochs(*names: str) -> Step:
    """Make the step that trains a network for a share of its own epochs, if it says how many those are."""
    return Hyperparameter(names, _SHARE_OF_EPOCHS, _share_of_own)


def _share_of_own(own: Any, rung: float, learner: Learner, records: int) -> Any:
    return own and math.ceil(own * rung)


def network_ladder(weight_decay: str, *epochs: str) -> list[Step]:
    return [Hyperparameter((weight_decay,), WEIGHT_DECAY, at_least), fewer_epochs(*epochs)]


@dataclass(frozen=True)
class TrainingData:
    """What a recipe is fitted on."""

    frame: pd.DataFrame
    """The inputs, as the target itself takes them."""
    labels: Array
    """Each record's number, or its class as the target itself spells it. Every class occurs."""
    weight: Floats | None = None
    offset: Floats | None = None
    """What each record's sum starts from, before the link: the logarithm of an exposure, say."""
    records: pd.DataFrame | None = None
    """The table's whole rows, for a `trainer` that asks for them."""


class Recipe(ABC):
    """A model's recipe. It can be pickled, and holds nothing that the model learnt from its records."""

    description: str
    """Where the recipe comes from, for the report: "the settings stored in the model"."""
    departure: str | None = None
    """A clause on what it knowingly does otherwise than the original. It then serves for references alone."""
    stopped_early: bool = False
    """The original was stopped by other records, which may have been a part of the training split."""

    @property
    def picks_its_columns(self) -> bool:
        """Whether it names the columns that it reads, so that the owner need drop none from their table."""
        return False

    @abstractmethod
    def fit(self, training: TrainingData, seed: int) -> Any:
        """Fit a new model on its unit's threads, without printing or writing anything.

        The `seed` replaces every seed of the recipe, so the same arguments give the same model. That model
        is live, and takes the target's frames, unseen categories included.
        """

    @abstractmethod
    def learners(self) -> list[Learner]:
        """List the parts that predict, from the outermost in, and then the encoders with many categories."""

    @abstractmethod
    def with_settings(self, settings: Mapping[str, Any]) -> "Recipe":
        """Copy the recipe with some settings changed. Their names start with a learner's prefix."""

    def ladder(self, records: int, *, has_offset: bool = False) -> list[dict[str, Any]]:
        """List the settings of each rung for so many records, from loose to strict.

        An ensemble's learners all climb together. A model that cannot be made stricter has no rungs.
        A booster with an offset fits no intercept, so it needs its learning rate to find the level.
        """
        learners, found = self.learners(), []
        for rung in range(RUNGS):
            settings = {
                learner.prefix + name: value
                for learner in learners
                for step in learner.ladder
                if not (has_offset and isinstance(step, Hyperparameter) and step.rule is total_rate_at_most)
                for name, value in step(rung, learner, records).items()
            }
            if settings and settings not in found:
                found.append(settings)
        return found

    @property
    def quantile(self) -> float | None:
        """The quantile of the label that a regressor aims at; None if it aims at the mean."""
        settings = {name: own for one in self.learners() for name, own in one.settings.items()}
        loss = "".join(own.lower() for own in map(settings.get, _LOSSES) if isinstance(own, str))
        if _MEDIAN.fullmatch(loss):
            return 0.5
        if loss and "quantile" not in loss:
            return None
        stated = [loss, *map(settings.get, _QUANTILES if loss else _QUANTILES[:2])]
        if number := re.search(r"\d[\d.e-]*", str(plain(stated)).lower()):
            return float(number[0])
        return (0.9 if "objective" in settings else 0.5) if loss else None  # as LightGBM and CatBoost do

    def without(self, inputs: Sequence[str | int], dropped: Collection[int]) -> "Recipe":
        """Copy the recipe for frames that lack the inputs at the `dropped` places.

        Settings stay with their columns. Where that is not sure, the copy's `fit` raises `NoRecipe`.
        """
        return self

    @abstractmethod
    def lines(
        self, settings: Mapping[str, Any], inputs: Sequence[str | int], dropped: Collection[int]
    ) -> list[str]:
        """Write Python that does `with_settings` and `without` in the owner's code, before it fits.

        The lines also fix what the original's own training settled, such as its number of rounds.
        """

    def setting_lines(self, settings: Mapping[str, Any]) -> list[str]:
        """Write Python that does no more than a `trainer` does with its `settings`."""
        return [f"settings = {plain(dict(settings))!r}  # for your trainer"] if settings else []

    def after_running(self, lines: Sequence[str]) -> "Recipe":
        """Run some lines on the recipe as its owner wrote it, and give what their code would then fit."""
        raise NoRecipe("only its owner can put lines into it")

    def lost_in_a_file(self) -> dict[str, Any]:
        """List the settings that a spec must give beside a file which does not keep them."""
        return {}

    def missing_seeds(self, seed: int) -> dict[str, Any]:
        """List the seeds that its owner left open, as `fit` sets them."""
        return {}

    def with_own_seeds(self) -> "Recipe":
        """Copy the recipe so that it keeps the seeds which its owner set."""
        return self

    def for_release(self) -> "Recipe":
        """Give the recipe as its owner wrote it: with their seeds, threads and strict encoders."""
        return self.with_own_seeds()


def unpooled(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the settings of a rung that pool rare categories."""
    return {name: value for name, value in settings.items() if name.rpartition("__")[2] not in _POOLING}


def names_of(name: str, aliases: Aliases) -> tuple[str, ...]:
    """List all the names of a setting."""
    return next((names for names in aliases if name in names), (name,))


def own_name(name: str, own: Mapping[str, Any], aliases: Aliases) -> str:
    """Find the name by which a setting counts among a model's `own`."""
    return next(iter(respelt({name: None}, own, aliases)))


def respelt(settings: Mapping[str, Any], own: Mapping[str, Any], aliases: Aliases) -> dict[str, Any]:
    """Give some settings every name by which a model sets them, so that none of its `own` overrules them."""
    found: dict[str, Any] = {}
    for name, value in settings.items():
        listed = [one for one in names_of(name, aliases) if one in own]
        names = [one for one in listed if own[one] is not None] or listed[:1] or names_of(name, aliases)[:1]
        found |= dict.fromkeys(names, value)
    return found


def whole_names(settings: Mapping[str, Any], recipe: Recipe) -> dict[str, Any]:
    """Name the settings that a user gives as the recipe does, or refuse one that it lacks."""
    return {_whole_name(name, recipe.learners()): value for name, value in settings.items()}


def _whole_name(name: str, learners: Sequence[Learner]) -> str:
    """Find a setting's whole name, by which the innermost learner that has it knows it."""
    inner_first = learners[::-1]
    for one in inner_first:
        own = own_name(name.removeprefix(one.prefix), one.settings, one.aliases)
        if own in one.settings:
            return one.prefix + own
    if "__" in name and name.partition("__")[0] in _steps(learners[0]):
        return name
    if open_ended := [one for one in inner_first if one.is_open_ended]:
        return open_ended[0].prefix + name
    known = [own for one in learners for own in one.settings]
    raise InputError(f"the model has no setting {name!r}.{did_you_mean(name.rpartition('__')[2], known)}")


def _steps(outermost: Learner) -> set[str]:
    named = outermost.settings.get("steps") or outermost.settings.get("estimators") or ()
    return {*outermost.settings, *(name for name, _ in named)}


def run_lines(lines: Sequence[str], **names: Any) -> dict[str, Any]:
    """Run lines that we wrote for the owner's training code, and give its variables as they then are."""
    exec("\n".join(lines), names)
    return names


@dataclass(frozen=True, repr=False)
class Expression:
    """Python that stands for a value in the lines to paste."""

    text: str

    def __repr__(self) -> str:
        return self.text


def plain(value: Any) -> Any:
    """Turn numpy's and pandas' numbers and arrays inside a value into Python's, whose `repr` can be run."""
    if isinstance(value, np.generic | np.ndarray | pd.Index | pd.Series):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {plain(key): plain(one) for key, one in value.items()}
    if isinstance(value, list | tuple | set | frozenset | range):
        return (tuple if isinstance(value, tuple) else list)(map(plain, value))
    return Expression(f"float('{value}')") if isinstance(value, float) and not math.isfinite(value) else value


def python_call(function: str, settings: Mapping[str, Any]) -> list[str]:
    """Write the lines that call a function with some settings."""
    arguments = [
        f"{name}={value!r}" if name.isidentifier() and not keyword.iskeyword(name) else f"**{ {name: value} }"
        for name, value in plain(settings).items()
    ]
    line = f"{function}({', '.join(arguments)})"
    return [line] if len(line) <= 90 else [f"{function}(", *(f"    {one}," for one in arguments), ")"]


def argument_lines(arguments: Mapping[str, Any]) -> list[str]:
    """Write the new values of what the owner's code may give along with the records, as variables."""
    return [f"{name} = {value!r}  # if you give that along with X" for name, value in arguments.items()]


def unnamed(frame: pd.DataFrame) -> Any:
    """Give numbered columns of numbers as an array, so that the model does not learn the numbers as names."""
    is_numbered = all(isinstance(name, int) for name in frame.columns)
    return frame.to_numpy() if is_numbered and all(one.kind in "iuf" for one in frame.dtypes) else frame


@contextlib.contextmanager
def controlled(seed: int) -> Iterator[None]:
    """Fit on the work unit's threads and without warnings within this block.

    The global generators of numpy and PyTorch are seeded meanwhile, for steps that take no seed, such as
    `mutual_info_classif` or a layer's first weights.
    """
    state = np.random.get_state()  # noqa: NPY002
    np.random.seed(seeds.derive(seed, "numpy"))  # noqa: NPY002
    try:
        with within_allowed(), warnings.catch_warnings(action="ignore"), _torch_seeded(seed):
            yield
    finally:
        np.random.set_state(state)  # noqa: NPY002


@contextlib.contextmanager
def _torch_seeded(seed: int) -> Iterator[None]:
    if (torch := sys.modules.get("torch")) is None:
        yield
        return
    gpus = range(torch.cuda.device_count() if has_gpu() else 0)
    with torch.random.fork_rng(gpus):
        (torch if gpus else torch.default_generator).manual_seed(seeds.derive(seed, "torch"))
        yield
