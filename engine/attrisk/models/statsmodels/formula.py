"""A fitted formula: the columns that it reads, the matrix that it makes, and its text without records."""

import ast
import builtins
import copyreg
import functools
import inspect
import io
import pickle
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import patsy
import patsy.builtins
from patsy.splines import BS

from attrisk.core.arrays import Floats
from attrisk.core.errors import InputError
from attrisk.models.adapter import Feature

_ALWAYS_THERE = {**vars(builtins), **vars(patsy.builtins), "np": np}
"""The names that a formula finds wherever statsmodels loads it."""


@dataclass
class Design:
    """Turns a frame into the matrix of a fitted formula. Unlike patsy's own, it can be pickled."""

    info: Any
    features: tuple[Feature, ...]
    own_names: dict[str, Any]
    """The functions and variables that it takes from its owner's code."""

    @staticmethod
    def of(data: Any, *, takes_unseen: bool) -> "Design":
        """Read a model's `data`. With `takes_unseen`, a category that it lacks counts as its first."""
        info = _info_of(data)
        header = getattr(data, "frame", None)
        uses: dict[str, list[Any]] = defaultdict(list)
        factors, own_names = {}, dict[str, Any]()
        for factor in dict.fromkeys(factor for term in info.terms for factor in term.factors):
            learnt = info.factor_infos[factor]
            columns, variables = _columns_and_variables(learnt, () if header is None else header)
            if not columns:
                raise InputError(
                    f"Its formula takes {factor.code} from outside the table. Make that a column, and fit it "
                    "again."
                )
            for column in columns:
                uses[column].append(learnt)
            own_names |= {name: one for name, one in variables.items() if _ALWAYS_THERE.get(name) is not one}
            factors[factor] = _for_queries(learnt, variables, takes_unseen=takes_unseen)
        features = tuple(_feature(column, its_uses) for column, its_uses in uses.items())
        return Design(patsy.DesignInfo(info.column_names, factors, info.term_codings), features, own_names)

    @property
    def runs_own_code(self) -> bool:
        return any(callable(one) or isinstance(one, ModuleType) for one in self.own_names.values())

    def matrix(self, frame: pd.DataFrame) -> Floats:
        """Make one row for each of the frame's, or fail on a blank, whose row patsy would leave out."""
        (matrix,) = patsy.build_design_matrices([self.info], frame, NA_action="raise")
        return np.asarray(matrix)

    def __reduce__(self) -> tuple[Any, ...]:
        _PatsyPickler(pickled := io.BytesIO()).dump(self.info)
        return _unpickled, (pickled.getvalue(), self.features, self.own_names)


def _unpickled(info: bytes, features: tuple[Feature, ...], own_names: dict[str, Any]) -> Design:
    return Design(pickle.loads(info), features, own_names)


class _PatsyPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """patsy's objects refuse to be pickled, as it promises no format. Workers have the same version."""

    def reducer_override(self, part: Any) -> Any:
        if getattr(type(part), "__getstate__", None) is patsy.util.no_pickling or type(part) is patsy.Origin:
            return copyreg.__newobj__, (type(part),), vars(part)  # type: ignore[attr-defined]
        return super().reducer_override(part)


def _info_of(data: Any) -> Any:
    info = vars(data).get("model_spec") or data.design_info  # its name before statsmodels 0.15
    if not isinstance(info, patsy.DesignInfo):
        raise InputError(
            "Its formula was read by formulaic. Fit it with `statsmodels.formula.options.formula_engine = "
            '"patsy"`, or give a function that calls its `predict`.'
        )
    return info


def _columns_and_variables(learnt: Any, header: Collection[str]) -> tuple[list[str], dict[str, Any]]:
    """Tell which of a factor's names are columns. As in patsy, a column hides a variable of its name."""
    found = learnt.state["eval_env"].namespace
    columns, variables = [], {}
    for name in _names(learnt.factor.code):
        if name in header or not (name in found or name in _ALWAYS_THERE):
            columns.append(name)
        elif name in found:
            variables[name] = found[name]
    return columns, variables


def _names(code: str) -> list[str]:
    """List the names that an expression looks up."""
    nodes = list(ast.walk(ast.parse(code)))
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return [name for name in dict.fromkeys(map(_name, nodes)) if name is not None and name not in bound]


def _name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
            return name
    return None


def _plain_column(code: str) -> str | None:
    """Name the column that an expression takes as it is, or as categories; None if it computes anything."""
    node = ast.parse(code, mode="eval").body
    while isinstance(node, ast.Call) and _name(node.func) == "C" and node.args:
        node = node.args[0]
    return _name(node)


def _feature(column: str, uses: list[Any]) -> Feature:
    plain = [one for one in uses if _plain_column(one.factor.code) == column]
    lists = [tuple(map(_native, one.categories)) for one in plain if one.type == "categorical"]
    if not lists:
        return Feature(column, "number" if plain else "any")
    # A category column shows a refit the categories that its records lack, but takes no arithmetic.
    is_only_that = lists.count(lists[0]) == len(uses)
    return Feature(column, "category" if is_only_that else "any", lists[0], is_strict=True)


def _native(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _for_queries(learnt: Any, variables: Mapping[str, Any], *, takes_unseen: bool) -> Any:
    """Copy a factor so that it answers beyond what it has seen, and holds only the variables that it uses."""
    transforms = {
        name: SimpleNamespace(transform=functools.partial(_within_knots, one)) if isinstance(one, BS) else one
        for name, one in learnt.state["transforms"].items()
    }
    code = learnt.state["eval_code"]
    if takes_unseen and learnt.type == "categorical":
        transforms["_among"], code = functools.partial(_among, learnt.categories), f"_among({code})"
    state = {"eval_env": patsy.EvalEnvironment([variables]), "eval_code": code, "transforms": transforms}
    return patsy.FactorInfo(learnt.factor, learnt.type, state, learnt.num_columns, learnt.categories)


def _within_knots(spline: Any, values: Any, *arguments: Any, **keywords: Any) -> Any:
    """Answer at a B-spline's outer knot for a value beyond it, on which patsy would fail."""
    return spline.transform(np.clip(values, *spline._all_knots[[0, -1]]), *arguments, **keywords)


def _among(categories: tuple[Any, ...], given: Any) -> Any:
    values = pd.Series(np.asarray(patsy.builtins.C(given).data, object), dtype=object)
    return values.where(values.isin(categories) | values.isna(), categories[0])


def label_of(formula: str) -> str:
    """Name the column on a formula's left-hand side."""
    terms = patsy.ModelDesc.from_formula(formula).lhs_termlist
    columns = [_plain_column(factor.code) for term in terms for factor in term.factors]
    if len(columns) != 1 or columns[0] is None:
        raise InputError(
            f"Its formula predicts {formula.partition('~')[0].strip()}, which is no plain column. "
            "Fit it on a column that holds that, or give a function that answers in the label's own units."
        )
    return columns[0]


def formula_without(formula: str, columns: Collection[str | int]) -> str:
    """Leave out every term that reads one of some columns."""
    parsed = patsy.ModelDesc.from_formula(formula)
    kept = [
        term
        for term in parsed.rhs_termlist
        if not any(name in columns for factor in term.factors for name in _names(factor.code))
    ]
    return str(patsy.ModelDesc(parsed.lhs_termlist, kept).describe())


def empty_frame(data: Any) -> None:
    """Take the records out of the frame of a model's `data`.

    statsmodels loads a pickle by running this formula on this frame again. So all that the terms learnt from
    the records is written into the formula. The model's own `formula` stays as it was.
    """
    info, label = _info_of(data), patsy.ModelDesc.from_formula(data.formula).lhs_termlist
    spelt_out = {
        factor: patsy.EvalFactor(_spelt_out(learnt, data.frame))
        for factor, learnt in info.factor_infos.items()
    }
    terms = [patsy.Term([spelt_out[factor] for factor in term.factors]) for term in info.terms]
    data.formula, data.frame = patsy.ModelDesc(label, terms).describe(), data.frame.iloc[:0].copy()


def _spelt_out(learnt: Any, frame: pd.DataFrame) -> str:
    code = learnt.factor.code
    if transforms := learnt.state["transforms"]:
        code = ast.unparse(_Stateless(transforms).visit(ast.parse(learnt.state["eval_code"])))
    column = _plain_column(code)
    if learnt.type == "numerical" or (column and frame[column].dtype == "category"):
        return str(code)
    return f"C({code}, levels={list(map(_native, learnt.categories))})"


@dataclass
class _Stateless(ast.NodeTransformer):
    """Rewrites each call of one of patsy's transforms so that it has nothing left to learn."""

    transforms: Mapping[str, Any]

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        match node.func:
            case ast.Attribute(ast.Name(name), "transform") if name in self.transforms:
                return ast.parse(self._call(self.transforms[name], node), mode="eval").body
        return node

    @staticmethod
    def _call(transform: Any, node: ast.Call) -> str:
        kind, positional = type(transform).__name__.lower(), list(map(ast.unparse, node.args))
        keywords = {str(one.arg): ast.unparse(one.value) for one in node.keywords}
        constraints = getattr(transform, "_constraints", None)
        constraints = None if constraints is None else constraints.tolist()
        if kind == "te":
            return f"te({', '.join(positional)}, constraints={constraints})"

        given = inspect.signature(transform.transform).bind(*positional, **keywords).arguments
        values = given.pop("x")
        if kind in ("center", "standardize"):
            options = {name: ast.literal_eval(one) for name, one in given.items()}
            at_zero, at_one = np.ravel(transform.transform(np.array([0.0, 1.0]), **options)).tolist()
            return f"I(({values}) * {at_one - at_zero} + {at_zero})"

        ends = transform._degree + 1 if kind == "bs" else 1
        low, *_, high = knots = transform._all_knots.tolist()
        bounded = f"knots={knots[ends:-ends]}, lower_bound={low}, upper_bound={high}"
        if kind != "bs":
            return f"{kind}({values}, {bounded}, constraints={constraints})"
        shape = f"degree={transform._degree}, include_intercept={given.get('include_intercept', False)}"
        return f"bs(np.append({values}, {low}), {bounded}, {shape})[:-1]"  # it fails on no values at all
