"""LightGBM boosters, live or saved as text: their answers, trees and recipe."""

import functools
import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar

import lightgbm
import numpy as np
import pandas as pd
from sklearn.base import clone

from attrisk.core.arrays import Array, Floats
from attrisk.core.errors import InputError
from attrisk.core.threads import allowed
from attrisk.data.column import Column
from attrisk.models.adapter import NOT_AUDITED, Adapter, Feature
from attrisk.models.answers import RawAnswers
from attrisk.models.boosters import ROUNDS, BoosterRecipe
from attrisk.models.dropping import ByColumn, Dropping
from attrisk.models.insides import (
    Inside,
    Rounding,
    Splits,
    are_rare,
    averaged_up,
    coarse_counts,
    forgotten,
    mean_gains,
    rounded,
    summed_up,
)
from attrisk.models.kinds import Library
from attrisk.models.recipe import (
    BOOSTED_LEAF,
    LEAVES,
    RATE_TIMES_ROUNDS,
    Aliases,
    Hyperparameter,
    Ladders,
    NoRecipe,
    Recipe,
    Step,
    TrainingData,
    at_most,
    names_of,
    own_name,
    records_at_least,
    total_rate_at_most,
)
from attrisk.models.sklearn.recipe import EstimatorRecipe
from attrisk.models.sources import ModelFile
from attrisk.models.trees import (
    InputFormat,
    Nodes,
    NoShortcut,
    Recoding,
    Tree,
    TreeReader,
    Trees,
    as_they_are,
    category_codes,
    codes_in,
    logistic,
    split_thresholds,
)

_CLASSIFYING = ("binary", "multiclass", "multiclassova", "cross_entropy")

_LOG_LINKS = ("poisson", "gamma", "tweedie")
_REGRESSING = ("regression", "regression_l1", "huber", "fair", "quantile", "mape", *_LOG_LINKS)
_RANKING = ("lambdarank", "rank_xendcg")
_ROUNDING = 1e-10
_CATEGORICAL, _DEFAULT_LEFT = 1, 2  # the low bits of a decision type
_NO_MISSING, _ZERO_MISSING = 0, 1  # the next two
_aliases = lightgbm.basic._ConfigAliases.get
_ALIASES = [
    tuple(names) for names in lightgbm.basic._ConfigAliases._get_all_param_aliases().values() if names[1:]
]

# Left to itself, LightGBM chooses between rows and columns by timing both.
_ISOLATED = {"verbosity": -1, "deterministic": True, "force_col_wise": True}
_REPLACED = _aliases("num_iterations", "early_stopping_round", "categorical_feature")
_SEEDS = (
    "seed", "bagging_seed", "feature_fraction_seed", "extra_seed", "drop_seed", "data_random_seed",
    "objective_seed",
)  # fmt: skip
_SURROUNDINGS = _aliases(
    *_ISOLATED, "force_row_wise", "num_threads", "device_type", "tree_learner",
    "num_machines", "machines", "machine_list_filename", "local_listen_port",
    "data", "valid", "forcedsplits_filename", "forcedbins_filename", "parser_config_file",
)  # fmt: skip

_LADDER = (
    Hyperparameter(names_of("num_leaves", _ALIASES), LEAVES, at_most, 31),
    Hyperparameter(names_of("min_data_in_leaf", _ALIASES), BOOSTED_LEAF, records_at_least, 20),
    Hyperparameter(names_of("learning_rate", _ALIASES), RATE_TIMES_ROUNDS, total_rate_at_most, 0.1),
)


def _listed(value: Any) -> Any:
    """Read a list that may be given as text, such as "1,0,-1" or "[0,1],[2,3]"."""
    return json.loads(f"[{value}]") if isinstance(value, str | int) and value != "auto" else value


_ONE_FOR_EACH = (
    "monotone_constraints", "feature_contri", "max_bin_by_feature", "cegb_penalty_feature_lazy",
    "cegb_penalty_feature_coupled",
)  # fmt: skip
_BY_COLUMN: ByColumn = {
    **dict.fromkeys(_ONE_FOR_EACH, lambda dropping, values: dropping.each(_listed(values))),
    **dict.fromkeys(("forcedsplits_filename", "forcedbins_filename"), Dropping.opaque),
    "interaction_constraints": lambda dropping, groups: dropping.groups(_listed(groups)),
    "categorical_feature": lambda dropping, chosen: dropping.selection(_listed(chosen)),
}


class LightGBMAdapter(Adapter):
    """A LightGBM booster."""

    kind = "LightGBM"
    has_scores = True
    gives_labels = False

    def __init__(self, booster: Any) -> None:
        self.booster = booster
        self.summary = booster.model_to_string(num_iteration=10)
        self.objective = self._line("objective=").partition(" ")[0]
        if self.objective in _RANKING:
            raise InputError(
                f"Its objective is {self.objective}, so it ranks records and predicts no label. {NOT_AUDITED}"
            )
        # With an objective of the user's own it gives bare sums, and the label must tell what they are.
        self.is_regressor = self.objective in _REGRESSING
        self.may_be_regressor = self.objective == "cross_entropy"
        if self.objective in _CLASSIFYING:
            self.classes = tuple(range(max(2, booster.num_model_per_iteration())))
        self.native = None if self.objective == "multiclassova" else booster
        self.features = tuple(map(Feature, booster.feature_name()))
        self.options: dict[str, int] = {}

    def features_for(self, columns: Sequence[Column | None]) -> tuple[Feature, ...]:
        lists = self._category_lists(columns)
        splits = split_thresholds(list(map(_tree, _parse(self.summary)[1])), len(self.features or ()))
        return tuple(
            Feature(feature.name, "category", tuple(lists[place]))
            if place in lists
            else Feature(feature.name, "number", split_thresholds=splits[place])
            for place, feature in enumerate(self.features or ())
        )

    def predict(self, frame: pd.DataFrame) -> RawAnswers:
        scores = self.booster.predict(frame, **self.options)
        if self.objective == "multiclassova":
            scores = scores / scores.sum(axis=1, keepdims=True)
        return self.answers_of(scores)

    def predict_from(self, frame: pd.DataFrame, offset: Floats) -> RawAnswers:
        return self.answers_of(LIBRARY.with_offset(self.booster, frame, offset))

    def recipe(self) -> Recipe:
        # A live booster's `params` has them as the user spelt them, and its text under their main names.
        text = self.booster.model_to_string(num_iteration=1)
        settings = dict(lightgbm.Booster(model_str=text)._get_loaded_param())
        if "learning_rate" not in settings:
            raise NoRecipe("it does not keep its settings")
        spelt = _without(self.booster.params or settings, _SURROUNDINGS)
        params = _without(settings, _REPLACED | _SURROUNDINGS | set(_SEEDS))
        exact = {name: spelt.get(own_name(name, spelt, _ALIASES)) for name in params}  # the text rounds them
        rounds, waits = _rounds(self.booster), settings.get("early_stopping_round", 0) > 0
        return LightGBMRecipe(
            params | {name: value for name, value in exact.items() if isinstance(value, float)},
            rounds,
            {name: settings[name] for name in _SEEDS if name in settings},
            stopped_early=waits
            or self.booster.best_iteration > 0
            or settings.get("num_iterations", 0) > rounds,
            spelt=spelt,
            settled={"early_stopping_round": 0} if waits else {},
            data_params={"categorical_feature": _categorical(self.booster)},
        )

    def fitted(self) -> Any:
        return self.booster

    def use_threads(self, threads: int) -> None:
        self.options = {"num_threads": threads}

    def _line(self, start: str) -> str:
        found = re.search(rf"(?m)^{re.escape(start)}(.*)", self.summary)
        return found[1] if found else ""

    def _category_lists(self, columns: Sequence[Column | None]) -> dict[int, list[Any]]:
        """Match the booster's lists of categories with its columns.

        LightGBM keeps a list for each pandas category column, but not which columns those were.
        """
        lists = self.booster.pandas_categorical or []
        if not lists:
            return {}
        infos = self._line("feature_infos=").split()
        declared = set(map(int, re.findall(r"\b\d+\b", self._line("[categorical_feature: "))))
        declared.update(_categorical(self.booster))
        texts = {place for place, column in enumerate(columns) if column and column.kind == "text"}
        # An ordered category is not declared: it is split like a number, on its codes.
        spans = {f"[0:{len(values) - 1}]" for values in lists}
        coded = {place for place, info in enumerate(infos) if info in spans}
        for places in (declared | texts, declared, texts, declared | texts | coded):
            if len(places) == len(lists):
                return dict(zip(sorted(places), lists, strict=True))
        raise InputError(
            f"It was trained on {len(lists)} category columns, and does not say which they were.\n"
            "Give it as a function (module:function) that sets the columns' types and predicts."
        )


def _parse(text: str) -> tuple[dict[str, str], list[dict[str, str]]]:
    """Parse a booster's text form into the entries of its header, and those of each tree."""
    header, *trees = (
        {key: value for key, _, value in (line.partition("=") for line in part.splitlines())}
        for part in text.split("\nend of trees")[0].split("\nTree=")
    )
    return header, trees


def _tree(entries: dict[str, str], output: int = 0, scale: float = 1.0) -> Tree:
    """Convert one tree. The splits keep their numbers, and the leaves follow them."""

    def numbers(key: str, dtype: Any = np.int64) -> Array:
        return np.array(entries.get(key, "").split(), dtype)

    leaves, threshold = numbers("leaf_value", np.float64), numbers("threshold", np.float64)

    def with_leaves(splits: Array, leaf: Any) -> Array:
        return np.concatenate([splits, np.full(len(leaves), leaf, splits.dtype)])

    def children(key: str) -> Array:
        return with_leaves(np.where(numbers(key) < 0, len(threshold) + ~numbers(key), numbers(key)), -1)

    decision = numbers("decision_type")
    is_categorical, missing = (decision & _CATEGORICAL) > 0, decision >> 2 & 3
    missing_left = np.where(missing == _NO_MISSING, threshold >= 0, (decision & _DEFAULT_LEFT) > 0)
    bounds, words = numbers("cat_boundaries"), numbers("cat_threshold")
    categories = {}
    for node in np.flatnonzero(is_categorical):
        start, stop = bounds[int(threshold[node]) :][:2]
        categories[int(node)] = codes_in(words[start:stop])
    nodes = Nodes(
        left=children("left_child"),
        right=children("right_child"),
        feature=with_leaves(numbers("split_feature"), 0),
        threshold=with_leaves(threshold, 0),
        missing_left=with_leaves(missing_left & ~is_categorical, False),
        value=np.concatenate([np.zeros(len(threshold)), leaves * scale])[:, None],
        zero_is_missing=with_leaves((missing == _ZERO_MISSING) & ~is_categorical, False),
        is_categorical=with_leaves(is_categorical, False),
    )
    return Tree(nodes, output, categories)


def _read_trees(booster: Any) -> Trees:
    """Read a model's trees. Its text stops at the best iteration, as its answers do."""
    header, texts = _parse(booster.model_to_string())
    if any(entries.get("is_linear") == "1" for entries in texts):
        raise NoShortcut("its leaves hold linear models")
    objective = header.get("objective", "custom").partition(" ")[0]
    if objective not in ("binary", "multiclass", "cross_entropy", *_REGRESSING) or not texts:
        raise NoShortcut(f"its objective is {objective}" if texts else "it has no trees")
    outputs = int(header["num_tree_per_iteration"])
    scale, link = _link(header)
    scale /= len(texts) // outputs if "average_output" in header else 1
    trees = [_tree(entries, index % outputs, scale) for index, entries in enumerate(texts)]
    return Trees.of(trees, np.zeros(outputs), link, _ROUNDING)


def _link(header: Mapping[str, str]) -> tuple[float, Callable[[Floats], Floats]]:
    """Find what the trees' sums are multiplied by, and the function that then makes answers of them."""
    objective, *settings = header.get("objective", "custom").split()
    scale = next((float(text.partition(":")[2]) for text in settings if text.startswith("sigmoid:")), 1.0)
    if objective in _CLASSIFYING:
        return scale, logistic
    return scale, np.exp if objective in _LOG_LINKS else _signed_square if "sqrt" in settings else as_they_are


def _signed_square(sums: Floats) -> Floats:
    """Undo `reg_sqrt`."""
    return sums * np.abs(sums)


def _look_into(booster: Any) -> Inside:
    header, texts = _parse(booster.model_to_string(num_iteration=-1))
    infos, trees = header["feature_infos"].split(), list(map(_tree, texts))
    state = {name: own for name, own in booster.__getstate__().items() if name not in ("handle", "_handle")}
    state["feature_names"] = header["feature_names"].split()
    state["feature_infos"] = [np.array(one.split(":"), float) for one in infos if one[0] not in "[n"]
    splits = Splits(
        len(infos),
        functools.partial(_scrub, booster),
        trees,
        {place: _ends(one) for place, one in enumerate(infos) if one[0] == "["},
        is_binned=True,
        counts=[_by_node(entries, "leaf_count") for entries in texts],
        values=[tree.nodes.value for tree in trees],
        is_monotone="1" in header.get("monotone_constraints", ""),
        features=functools.partial(category_codes, lists=booster.pandas_categorical),
    )
    return Inside(state, [splits], forget=functools.partial(_forget, booster))


def _ends(info: str) -> Floats:
    """Read a feature's lowest and highest value."""
    return np.array(info.strip("[]").split(":"), float)


def _by_node(entries: Mapping[str, str], key: str) -> Floats:
    """Read a number for each leaf or for each split, and give the other nodes 0."""
    splits, given = int(entries["num_leaves"]) - 1, np.array(entries.get(key, "").split(), float)
    numbers, start = np.zeros(2 * splits + 1), splits * key.startswith("leaf_")
    numbers[start : start + len(given)] = given
    return numbers


def _scrub(booster: Any, rounding: Rounding, noise: Sequence[Floats]) -> None:
    text = booster.model_to_string(num_iteration=-1)
    (header, texts), lines = _parse(text), list[str]()
    trees = list(map(_tree, texts))
    totals = [sum(_by_node(entries, key).sum() for entries in texts) for key in ("leaf_weight", "leaf_count")]
    one_weight = float(f"{totals[0] / max(totals[1], 1):.1g}") or 1
    gains = mean_gains(trees, [_by_node(entries, "split_gain") for entries in texts])
    for number, (entries, nodes) in enumerate(zip(texts, (tree.nodes for tree in trees), strict=True)):
        sides, is_split = (nodes.left, nodes.right), nodes.left >= 0
        counts = coarse_counts(_by_node(entries, "leaf_count"))
        weights = counts * one_weight
        moved = rounded(rounding, nodes.feature, nodes.threshold, is_split & ~nodes.is_categorical)
        new = {"threshold": moved[is_split], "split_gain": gains[number][is_split]}
        for kind, own in (
            ("count", summed_up(*sides, counts).astype(int)),
            ("weight", summed_up(*sides, weights)),
            ("value", averaged_up(*sides, nodes.value + noise[number], weights)[:, 0]),
        ):
            new |= {f"leaf_{kind}": own[~is_split], f"internal_{kind}": own[is_split]}
        entries |= {key: " ".join(map(repr, own.tolist())) for key, own in new.items()}
        lines += [
            f"Tree={number}",
            *(f"{key}={own}" for key, own in entries.items() if key[:1].isalpha()),
            "",
        ]

    codes = {f"[0:{len(own) - 1}]" for own in booster.pandas_categorical or ()}  # of ordered categories
    infos = [
        "[{!r}:{!r}]".format(*rounding(place, _ends(one)).tolist())
        if one[0] == "[" and one not in codes
        else one
        for place, one in enumerate(header["feature_infos"].split())
    ]
    start = re.sub(r"(?m)^tree_sizes=.*\n", "", text[: text.index("\nTree=") + 1])
    start = start.replace(f"feature_infos={header['feature_infos']}", f"feature_infos={' '.join(infos)}")
    booster.model_from_string(start + "\n".join(lines) + text[text.index("\nend of trees") :])


def _forget(booster: Any, given: Any) -> bool:
    """Make the rare texts in the booster's lists of categories unseen ones."""
    columns = given.select_dtypes("category") if isinstance(given, pd.DataFrame) else pd.DataFrame()
    is_changed = False
    for categories, (_, cells) in zip(booster.pandas_categorical or (), columns.items(), strict=False):
        for place in np.flatnonzero(are_rare(categories, cells)).tolist():
            if isinstance(categories[place], str):
                categories[place], is_changed = forgotten(place), True
    return is_changed


def _note_threads(booster: Any, threads: int) -> None:
    """Change the number of threads that a booster answers with, and says that it was trained with."""
    if booster.params.get("num_threads") != threads:
        text = re.sub(
            r"(?m)(?<=^\[num_threads: )\d+", str(threads), booster.model_to_string(num_iteration=-1)
        )
        booster.model_from_string(text).params["num_threads"] = threads


class LightGBMRecipe(BoosterRecipe):
    """The arguments of `lightgbm.train`."""

    steps: ClassVar[Sequence[Step]] = _LADDER
    aliases: ClassVar[Aliases] = _ALIASES
    by_column: ClassVar[ByColumn] = _BY_COLUMN

    def train(self, params: dict[str, Any], training: TrainingData) -> Any:
        records = lightgbm.Dataset(
            training.frame,
            training.labels,
            weight=training.weight,
            init_score=training.offset,
            **self.data_params,
        )
        booster = lightgbm.train(params | _ISOLATED | {"num_threads": allowed()}, records, self.rounds)
        _note_threads(booster, 1)
        return booster

    def overruling(self, name: str) -> Sequence[str]:
        """List only the rounds'. A live booster shows the other names, and main names outrank them."""
        return names_of(name, _ALIASES) if name == ROUNDS else ()


class LightGBM(Library):
    ladders: ClassVar[Ladders] = {"lightgbm.LGBMModel": _LADDER}
    is_open_ended = True
    aliases: ClassVar[Aliases] = _ALIASES
    by_column: ClassVar[ByColumn] = _BY_COLUMN
    seeds = tuple(sorted(_aliases(*_SEEDS)))
    offset_keyword = "init_score"
    threaded = ("lightgbm.LGBMModel",)

    def load(self, file: ModelFile) -> Adapter:
        """Read a model that was saved as text, and refuse one that is cut short."""
        text = re.sub(r"\r\n?", "\n", file.content.decode("utf-8-sig")).strip() + "\n"
        # The category lists come last, so a file that is cut short would load and then be fed wrong codes.
        has_tail = "pandas_categorical:" in text or text.endswith("end of parameters\n")
        if not (text.startswith("tree") and "\nend of trees\n" in text and has_tail):
            raise ValueError("it lacks the start or the end of a model")
        if sizes := re.search(r"(?m)^tree_sizes=(.*)", text):
            length = text.index("\nend of trees\n") - text.find("\nTree=0\n")
            if sizes[1].strip() and length != sum(map(int, sizes[1].split())):
                raise ValueError("its trees are not of the sizes that it states")
        # Given those sizes, LightGBM parses the trees in threads, where any fault aborts the process.
        return LightGBMAdapter(lightgbm.Booster(model_str=re.sub(r"(?m)^tree_sizes=.*\n", "", text)))

    def wrap(self, live: Any) -> Adapter:
        return LightGBMAdapter(live)

    def save(self, model: Any, original: ModelFile, dropped: Collection[str]) -> bytes | None:
        return None if (booster := self.booster(model)) is None else str(booster.model_to_string()).encode()

    def with_offset(self, model: Any, inputs: Any, offset: Floats) -> Floats:
        """Add it to the raw sums, since LightGBM takes an offset only in fitting."""
        booster = self.booster(model)
        header, _ = _parse(booster.model_to_string(num_iteration=1))
        scale, link = _link(header)
        return np.asarray(link(scale * (booster.predict(inputs, raw_score=True) + offset)[None])[-1])

    def look_into(self, part: Any) -> Inside | None:
        return _look_into(part) if isinstance(part, lightgbm.Booster) else None

    def tree_reader(self, model: Any) -> TreeReader:
        booster = self.booster(model)
        recoding = Recoding(functools.partial(category_codes, lists=booster.pandas_categorical))
        return TreeReader(lambda: _read_trees(booster), InputFormat(np.float64), recoding)

    def booster(self, estimator: Any) -> Any:
        booster = estimator.booster_ if isinstance(estimator, lightgbm.LGBMModel) else estimator
        return booster if isinstance(booster, lightgbm.Booster) else None

    def estimator_recipe(self, fitted: Any) -> EstimatorRecipe:
        """Copy an estimator's settings, with its rounds and the categorical features that `fit` was given."""
        own, places = fitted.get_params(), _categorical(fitted.booster_)
        settled = {name: 0 for name in sorted(_aliases("early_stopping_round")) if own.get(name)}
        if (rounds := _rounds(fitted.booster_)) != fitted.n_estimators or self.stopped_early(fitted):
            settled["n_estimators"] = rounds
        has_categories = places or fitted.booster_.pandas_categorical
        arguments = {"categorical_feature": places} if has_categories else {}
        recipe = EstimatorRecipe.settling(clone(fitted), settled, fit_params=arguments)
        _drop(recipe.estimator, _aliases("categorical_feature"))
        return recipe

    def stopped_early(self, estimator: Any) -> bool:
        return bool(getattr(estimator, "best_iteration_", 0) > 0)

    def isolate(self, unfitted: Any) -> None:
        _drop(unfitted, _SURROUNDINGS)
        unfitted.set_params(n_jobs=1, **_ISOLATED)

    def set_threads(self, estimator: Any, threads: int | None) -> None:
        estimator.n_jobs = threads
        if "n_jobs" in estimator._other_params:  # `set_params` puts it there too, and that one counts
            estimator._other_params["n_jobs"] = threads
        if estimator.__sklearn_is_fitted__():
            _note_threads(estimator.booster_, max(threads or 1, 1))


LIBRARY = LightGBM()


def _without(params: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in params.items() if name not in names}


def _drop(estimator: Any, names: set[str]) -> None:
    """Drop settings that were given as extra keywords, under any of their names."""
    for name in names & estimator._other_params.keys():
        del estimator._other_params[name]


def _rounds(booster: Any) -> int:
    return int(booster.best_iteration if booster.best_iteration > 0 else booster.current_iteration())


def _categorical(booster: Any) -> list[int]:
    """Find the features that were split as categories: they list their values where others give a range."""
    infos = booster.model_to_string(num_iteration=1).partition("\nfeature_infos=")[2].partition("\n")[0]
    # One that had a single value reads "none", and is of no use either way.
    return [place for place, info in enumerate(infos.split()) if info[0] not in "[n"]
