"""Check the order of the columns, for a model that takes them by position and does not name them."""

import contextlib
from itertools import combinations

import numpy as np
import pandas as pd

from attrisk.arrays import Floats
from attrisk.data.records import Records
from attrisk.errors import AttriskError
from attrisk.targets.diagnostics import Diagnostics
from attrisk.targets.preflight.sample_fit import CLEAR_LEAD, SampleFit, lead_of
from attrisk.targets.saved_answers import TOLERANCE
from attrisk.targets.target import Target

_QUERIES = 12_000
_FEWEST_RECORDS = 30
_FIX = "List the table's columns in the order of training under `inputs`."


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
    size = min(len(frame), _QUERIES // len(pairs))
    leads: dict[tuple[int, int], float] = {}
    if size >= min(_FEWEST_RECORDS, len(frame)) and model.spec.max_queries is None:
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
        diagnostics.refuse("accuracy", problem, _FIX)
    elif target.is_remote and max(leads.values(), default=0) > -2:
        diagnostics.doubt(
            f"It takes its columns by position, and the table's order could not be verified. {_FIX}"
        )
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
    few = frame[:_FEWEST_RECORDS]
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
