"""Check that a model's inputs have the categories, ranges and order that it was trained on."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from attrisk.core.arrays import Floats
from attrisk.core.errors import AttriskError, listing
from attrisk.data.records import Records
from attrisk.data.secret import Secret
from attrisk.data.table import Table
from attrisk.feed.converter import InputConverter
from attrisk.feed.sample_fit import CLEAR_LEAD, SampleFit, lead_of
from attrisk.feed.saved_answers import TOLERANCE
from attrisk.feed.target import Target
from attrisk.models.diagnostics import Diagnostics
from attrisk.models.vocabulary import folded

_MOST_UNSEEN, _MOST_UNSEEN_IN_SECRET = 0.10, 0.01
_MOST_LISTED = 30  # longer lists may be of names or identifiers

_FEWEST_RECORDS = 100  # fewer may well miss most of a column's range
_EXCHANGE_QUERIES = 12_000
_FEWEST_EXCHANGED = 30
_ORDER_ADVICE = "List the table's columns in the order of training under `inputs`."


def check_categories(
    target: Target, table: Table, pool: Records, secrets: Sequence[Secret], diagnostics: Diagnostics
) -> None:
    """Refuse or warn of values in the table that the model was never trained on."""
    hidden = {name for secret in secrets for name in secret.columns}
    for converter in target.converters:
        name, categories = converter.column.name, converter.feature.categories
        if categories is None:
            continue
        share = float(converter.is_unseen(pool[name]).mean())
        problem = (
            f"{max(share, 0.001):.1%} of the training records hold a value of {name!r} that it never saw."
        )
        known = f"It knows {listing(categories)}. " if len(categories) <= _MOST_LISTED else ""
        if share > (_MOST_UNSEEN_IN_SECRET if name in hidden else _MOST_UNSEEN):
            diagnostics.refuse("categories", problem, f"{known}Give the table as it was for training.")
        elif converter.feature.is_strict and _has_unseen(converter, table):
            diagnostics.refuse(
                "categories",
                f"The table holds values of {name!r} that it never saw, and its encoder fails on those.",
                "Leave those records out, or train it with handle_unknown='ignore'.",
            )
        elif share > _MOST_UNSEEN_IN_SECRET and _has_spare_categories(converter, table):
            diagnostics.doubt("renamed-categories", problem=problem)
        elif share > 0:
            diagnostics.warn(problem)
        if _has_merged_spellings(converter):
            diagnostics.refuse(
                "categories",
                f"It tells apart values of {name!r} that differ only in spaces, letter case or a final dot, "
                "and the table has them as one.",
                "Set data.tidy to false.",
            )


def _has_spare_categories(converter: InputConverter, table: Table) -> bool:
    """Tell whether the model's own encoder lists categories that no training record holds."""
    values = table.distinct(converter.column.name, "train")[0]
    used = set(converter.spelt(values[~converter.is_unseen(values)]))
    return converter.feature.takes != "text" and len(used) < len(converter.feature.categories or ())


def _has_merged_spellings(converter: InputConverter) -> bool:
    texts = [value for value in converter.feature.categories or () if isinstance(value, str)]
    column = converter.column
    if column.kind != "text" or converter.feature.takes == "text" or len(texts) <= column.codes:
        return False
    in_table = Counter(folded(column.text(code)) for code in range(column.codes))
    return any(0 < in_table[key] < count for key, count in Counter(map(folded, texts)).items())


def _has_unseen(converter: InputConverter, table: Table) -> bool:
    """Tell whether either split has a value that the model never saw. Missing ones are checked by a query."""
    column = converter.column
    values = np.arange(column.codes) if column.is_coded else table.present(column.name)
    return bool((converter.is_unseen(values) & column.present(values)).any())


def out_of_range(converters: Sequence[InputConverter], pool: Records) -> dict[str, float]:
    """Find the columns whose range misses over a quarter of the split thresholds, and by what share."""
    found = {}
    for converter in converters if len(pool) >= _FEWEST_RECORDS else ():
        name, split_thresholds = converter.column.name, np.array(converter.feature.split_thresholds)
        if (
            len(split_thresholds) == 0
            or converter.column.is_coded
            or converter.feature.categories is not None
        ):
            continue
        if converter.feature.missing is not None:  # the split for missing values lies outside
            continue
        # An imputer may fill in a number far from all the others.
        if converter.feature.imputes and (
            converter.column.has_missing or not np.isnan(converter.feature.imputes[0] or 0)
        ):
            continue
        if (share := _missed(split_thresholds, np.array(converter.column.ends))) > 0.25:
            found[name] = share
    return found


def fits_better_scaled(target: Target, sample: Records, fit: SampleFit) -> bool:
    """Tell whether a model without split thresholds predicts better once the numbers are scaled."""
    converters = [
        converter
        for converter in target.converters
        if not converter.column.is_coded
        and converter.by_number is None
        and converter.feature.categories is None
    ]
    if all(converter.feature.split_thresholds for converter in converters):
        return False
    standard, unit = {}, {}
    names = {converter.column.name for converter in converters}
    as_floats = tuple(
        replace(one, dtype=np.dtype(float)) if one.column.name in names and one.is_as_given else one
        for one in target.converters
    )
    for name, values in sample.select(converter.column.name for converter in converters).columns.items():
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        if -np.inf < low < high < np.inf:
            standard[name] = (values - np.nanmean(values)) / np.nanstd(values)
            unit[name] = (values - low) / (high - low)
    try:
        answers = replace(target, converters=as_floats).query(
            Records.concat([sample.replace(standard), sample.replace(unit)])
        )
    except AttriskError:
        return False
    best = max(fit.correlation(scores) for scores in np.split(target.task.scores(answers), 2))
    return best > max(0, fit.correlation(fit.scores)) + 2 * fit.margin


def _missed(split_thresholds: Floats, values: Floats) -> float:
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    margin = 1e-5 * max(abs(low), abs(high), 1e-9)  # models keep float32
    return (
        float(np.mean((split_thresholds < low - margin) | (split_thresholds > high + margin)))
        if low < high
        else 0.0
    )


def check_column_order(target: Target, sample: Records, fit: SampleFit, diagnostics: Diagnostics) -> None:
    """Exchange each pair of like columns, and refuse if the model then predicts clearly better.

    An endpoint is asked about too few records to be sure, so its order is in doubt unless every exchange is
    worse.
    """
    model = target.model
    is_unnamed = model.input_names is None and (model.adapter.features is not None or target.is_remote)
    if model.spec.inputs is not None or not is_unnamed:
        return
    frame, original = target.frame(sample), fit.scores
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(bool), int))
    is_number = [dtype.kind in "iufb" for dtype in frame.dtypes]
    pairs = [
        pair for pair in combinations(range(frame.shape[1]), 2) if is_number[pair[0]] == is_number[pair[1]]
    ]
    if not pairs or (model.adapter.features is None and _goes_by_name(target, frame, original)):
        return
    size = min(len(frame), _EXCHANGE_QUERIES // len(pairs))
    leads: dict[tuple[int, int], float] = {}
    if size >= min(_FEWEST_EXCHANGED, len(frame)) and model.spec.max_queries is None:
        with contextlib.suppress(AttriskError), model.adapter.without_retries():
            leads = _leads(target, frame[:size], original[:size], fit, pairs)
            best = max(leads, key=leads.__getitem__)
            leads |= (
                _leads(target, frame, original, fit, [best]) if size < len(frame) and leads[best] > 0 else {}
            )
    if leads and max(leads.values()) > CLEAR_LEAD + 0.5:  # the best of many gains something by chance
        first, second = (target.inputs[place] for place in max(leads, key=leads.__getitem__))
        problem = (
            f"It takes columns by position, and does clearly better with {first!r} and {second!r} exchanged."
        )
        diagnostics.refuse("accuracy", problem, _ORDER_ADVICE)
    elif target.is_remote and max(leads.values(), default=0) > -2:
        diagnostics.doubt("order-unverified")
    elif not target.is_remote:
        diagnostics.warn(
            "It does not name its inputs, so it gets the table's columns in order. `inputs` sets another."
        )


def _order(count: int, pair: tuple[int, int]) -> list[int]:
    order = list(range(count))
    order[pair[0]], order[pair[1]] = pair[1], pair[0]
    return order


def _goes_by_name(target: Target, frame: pd.DataFrame, original: Floats) -> bool:
    """Tell whether a server minds the columns' names: under other names it fails, or answers otherwise."""
    few = frame[:_FEWEST_EXCHANGED]
    renamed = few.set_axis([f"unknown_{place}" for place in range(few.shape[1])], axis=1)
    for _ in range(2):  # once may be a passing fault
        with contextlib.suppress(AttriskError), target.model.adapter.without_retries():
            return bool(np.abs(target.scores_on(renamed) - original[: len(few)]).max() > TOLERANCE)
    return True


def _leads(
    target: Target, frame: pd.DataFrame, original: Floats, fit: SampleFit, pairs: list[tuple[int, int]]
) -> dict[tuple[int, int], float]:
    """Measure each exchange's lead over the table's order. One that changes no answer does not matter."""
    exchanged = [
        frame.iloc[:, _order(frame.shape[1], pair)].set_axis(frame.columns, axis=1) for pair in pairs
    ]
    answers = np.split(target.scores_on(pd.concat(exchanged, ignore_index=True)), len(pairs))
    truth = fit.true_scores[: len(frame)]
    return {
        pair: lead_of(scores, original, truth) if np.abs(scores - original).max() > TOLERANCE else -np.inf
        for pair, scores in zip(pairs, answers, strict=True)
    }
