"""Change an estimator to do without some of its inputs.

A fitted model shows which inputs each of its parts reads, and at which places. From that, lines are written
that rewrite every setting which refers to columns.
"""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from attrisk.models.adapter import Feature, type_names
from attrisk.models.dropping import ByColumn, Dropping
from attrisk.models.kinds import library_of
from attrisk.models.recipe import Expression, NoRecipe, plain, python_call
from attrisk.models.sklearn import pipelines
from attrisk.models.trees import NoShortcut

Sources: TypeAlias = frozenset[int]
"""The places of the model's inputs that something is made from."""

_SELECTIONS = ("categorical_features", "cols", "variables")
_CATEGORIES = ("categories", "drop")
"""These hold values of the records, so the lines take them from the owner's model."""
_ONE_FOR_EACH = (
    *_CATEGORIES, "feature_names", "feature_types", "min_categories", "monotone_constraints", "monotonic_cst",
    "n_bins",
)  # fmt: skip
_TERMS = ("interactions", "exclude")  # of an explainable boosting machine
_USUAL: ByColumn = {
    **dict.fromkeys(_SELECTIONS, Dropping.selection),
    **dict.fromkeys(_ONE_FOR_EACH, Dropping.each),
    "interaction_cst": Dropping.groups,
    **dict.fromkeys(
        _TERMS, lambda dropping, terms: terms if isinstance(terms, str) else dropping.opaque(terms)
    ),
}
_PASSING_ON = {
    "sklearn.BaseWeightBoosting",
    "sklearn.OneVsOneClassifier",
    "sklearn.OneVsRestClassifier",
    "sklearn.SelectFromModel",
    "sklearn.BaseThresholdClassifier",
}
"""Wrappers that give their `estimator` the columns which they get."""


@dataclass(frozen=True)
class Intake:
    """The columns that one part of a model reads."""

    sources: Sources
    by_column: tuple[Sources, ...] | None = None
    """None behind a step of which that is not known."""
    names: tuple[str | None, ...] = ()
    """Only those that the part's settings mention, since an encoder's hold values of the records."""

    @staticmethod
    def of(by_column: Sequence[Sources]) -> "Intake":
        return Intake(frozenset().union(*set(by_column)), tuple(by_column))

    def take(self, places: Any) -> "Intake":
        if self.by_column is None:
            return self
        return Intake.of([self.by_column[place] for place in places])

    def dropping(self, inputs: Sequence[str | int], dropped: Collection[int]) -> Dropping:
        """Find its columns that go. Those made from dropped and kept inputs may become fewer, or not."""
        gone, direct = set(dropped), Dropping.of(inputs, dropped)
        if self.by_column is None:
            return Dropping((), direct.names, None)
        places = {place for place, own in enumerate(self.by_column) if own & gone}
        is_sure = all(self.by_column[place] <= gone for place in places)
        columns = self.names or (None,) * len(self.by_column)
        names = {name for place in places if (name := columns[place]) and self.by_column[place] <= gone}
        return Dropping(columns, names | set(direct.names), places if is_sure else None)


def intakes_of(fitted: Any, features: Sequence[Feature] | None) -> dict[str, Intake]:
    """Find what the parts of a fitted model read, by the prefixes of their settings."""
    found: dict[str, Intake] = {}
    # A step of any library may fail to say. Nothing is then known of the places from there on.
    with contextlib.suppress(Exception):
        if features:
            places = pipelines.input_sources(fitted, [feature.name for feature in features]).tolist()
            _follow(
                fitted, "", Intake.of([frozenset({one} - {pipelines.NO_SOURCE}) for one in places]), found
            )
    return found


def _follow(step: Any, prefix: str, intake: Intake, found: dict[str, Intake]) -> Intake:
    """Note what a step and its parts read, and give what it puts out."""
    step = pipelines.unwrapped(step)
    if not hasattr(step, "get_params"):
        return intake if step in (None, "passthrough") else Intake(intake.sources)
    if intake.by_column and len(intake.by_column) != (_width(step) or len(intake.by_column)):
        intake = Intake(intake.sources)
    found[prefix], types = replace(intake, names=_mentioned_names(step, intake)), type_names(step)
    if "sklearn.Pipeline" in types:
        for name, inner in step.steps:
            intake = _follow(inner, f"{prefix}{name}__", intake, found)
        return intake
    if "sklearn.ColumnTransformer" in types:
        outputs: list[Sources] = []
        for name, branch, _ in step.transformers_:
            places, span = step._transformer_to_input_indices[name], step.output_indices_[name]
            if branch != "drop" and len(places):
                own, width = (
                    _follow(branch, f"{prefix}{name}__", intake.take(places), found),
                    span.stop - span.start,
                )
                outputs += (
                    own.by_column if own.by_column and len(own.by_column) == width else [own.sources] * width
                )
        return Intake.of(outputs)
    if "sklearn.FeatureUnion" in types:
        kept = [(name, one) for name, one in step.transformer_list if one != "drop"]
        each = [_follow(one, f"{prefix}{name}__", intake, found).by_column for name, one in kept]
        return Intake.of([one for own in each for one in own or ()]) if all(each) else Intake(intake.sources)
    for name, member in members(step):
        _follow(member, f"{prefix}{name}__", intake, found)
    if "sklearn._BaseStacking" in types and not step.passthrough:
        found[f"{prefix}final_estimator__"] = Intake(frozenset())
    places = _lineage(step, len(intake.by_column)) if intake.by_column else None
    return Intake(intake.sources) if places is None else intake.take(places)


def _width(step: Any) -> int | None:
    return None if hasattr(step, "steps") else getattr(step, "n_features_in_", None)


def _mentioned_names(step: Any, intake: Intake) -> tuple[str | None, ...]:
    names = [] if hasattr(step, "steps") else list(getattr(step, "feature_names_in_", ()))
    names = names or list(getattr(step, "feature_names_", None) or ())
    if not names or len(names) != len(intake.by_column or ()):
        return ()
    settings = repr(plain(step.get_params(deep=False)))
    return tuple(str(name) if str(name) in settings else None for name in names)


def members(wrapper: Any) -> Iterator[tuple[str, Any]]:
    """Yield the fitted estimators that read just what their wrapper reads, by their settings' names."""
    types = type_names(wrapper)
    if pipelines.transforms_label(wrapper):
        yield "regressor", wrapper.regressor_
    elif pipelines.moves_thresholds(wrapper):
        yield "estimator", pipelines.thresholded(wrapper)
    elif "sklearn.CalibratedClassifierCV" in types:
        yield "estimator", wrapper.calibrated_classifiers_[0].estimator
    elif "sklearn._BaseHeterogeneousEnsemble" in types:
        yield from wrapper.named_estimators_.items()
    elif types & _PASSING_ON:
        yield "estimator", wrapper.estimators_[0] if hasattr(wrapper, "estimators_") else wrapper.estimator_


def _lineage(step: Any, width: int) -> Sequence[int] | None:
    """Find the column that each output of a step stands for, if it would do the same among fewer columns."""
    if hasattr(step, "fit_resample"):
        return range(width)
    if hasattr(step, "get_support") or not hasattr(step, "transform"):  # a selector would choose again
        return None
    with contextlib.suppress(NoShortcut):
        return list(pipelines.feature_lineage([step], np.arange(width)).tolist())
    with contextlib.suppress(Exception):  # whatever a step of any library raises
        names = list(getattr(step, "feature_names_in_", [f"x{place}" for place in range(width)]))
        return range(width) if list(step.get_feature_names_out()) == names else None
    return None


def parts_by_prefix(estimator: Any) -> dict[str, Any]:
    """List an estimator and those inside it, each by what goes before the names of its settings."""
    nested = estimator.get_params(deep=True).items()
    return {"": estimator} | {
        f"{name}__": one for name, one in nested if hasattr(one, "get_params") and not isinstance(one, type)
    }


def goes_by_place(step: Any) -> bool:
    """Tell whether some setting in a step refers to columns by their places."""
    try:
        for part in parts_by_prefix(step).values() if hasattr(step, "get_params") else ():
            library, unsure = library_of(part), Dropping((), (), None)
            if "sklearn.ColumnTransformer" in type_names(part):
                _branch_lines("", part, unsure)
            unsure.changes("", part.get_params(deep=False), {**_USUAL, **library.by_column}, library.aliases)
    except NoRecipe:
        return True
    return False


def part_in_lines(prefix: str) -> str:
    """Write the Python for one part of the owner's `model`."""
    return f"model.get_params()[{prefix[:-2]!r}]" if prefix else "model"


def changes_without(
    estimator: Any,
    fit_params: Mapping[str, Any],
    intakes: Mapping[str, Intake],
    inputs: Sequence[str | int],
    dropped: Collection[int],
) -> tuple[list[str], dict[str, Any]]:
    """Write the lines that make an unfitted `model` do without some inputs, and find `fit`'s new arguments.

    Raises `NoRecipe` if a setting might then refer to other columns than before.
    """
    lines, settings, arguments = [], {}, {}
    for prefix, part, dropping in _affected(estimator, intakes, inputs, dropped):
        title, library = type(part).__name__, library_of(part)
        rules, own = {**_USUAL, **library.by_column}, part.get_params(deep=False)
        if "sklearn.ColumnTransformer" in type_names(part):
            lines += _branch_lines(prefix, part, dropping)
        for name, value in dropping.changes(title, own, rules, library.aliases).items():
            if name in _CATEGORIES:
                kept = dropping.each(list(range(len(own[name]))))
                written = f"[model.get_params()[{prefix + name!r}][place] for place in {kept}]"
            settings[prefix + name] = Expression(written) if name in _CATEGORIES else value
        if part is pipelines.last_step(estimator):
            arguments = dropping.changes(title, fit_params, rules, library.aliases)
    return [*lines, *(python_call("model.set_params", settings) if settings else ())], arguments


def _affected(
    estimator: Any, intakes: Mapping[str, Intake], inputs: Sequence[str | int], dropped: Collection[int]
) -> Iterator[tuple[str, Any, Dropping]]:
    """Yield the parts that lose some of their columns, but not all."""
    everything, gone = Intake(frozenset(range(len(inputs)))), set(dropped)
    for prefix, part in parts_by_prefix(estimator).items():
        around = max((one for one in intakes if prefix.startswith(one)), key=len, default=None)
        intake = intakes.get(prefix) or (everything if around is None else Intake(intakes[around].sources))
        if not intakes and part is pipelines.first_step(estimator):
            yield prefix, part, Dropping.of(inputs, dropped)
        elif intake.sources & gone and intake.sources - gone:
            yield prefix, part, intake.dropping(inputs, dropped)


def _branch_lines(prefix: str, transformer: Any, dropping: Dropping) -> list[str]:
    """Write the lines that change a `ColumnTransformer`'s lists. It skips a branch whose list is empty."""
    lists = {name: columns for name, _, columns in transformer.transformers if not callable(columns)}
    if not (changed := dropping.changes(type(transformer).__name__, lists, dict.fromkeys(lists, _columns))):
        return []
    return [
        f"branches, kept = {part_in_lines(prefix)}, {changed!r}",
        "branches.transformers = [",
        "    (name, step, kept.get(name, columns)) for name, step, columns in branches.transformers",
        "]",
    ]


def _columns(dropping: Dropping, chosen: Any) -> Any:
    if not isinstance(chosen, str | int):
        return dropping.selection(chosen)
    return [] if (new := dropping.moved(chosen)) is None else new
