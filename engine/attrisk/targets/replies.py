"""Make a `Reply` of whatever a function or a server returns, and check that its numbers make sense."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from attrisk.arrays import Array, Floats
from attrisk.targets.adapter import Reply
from attrisk.targets.failures import ModelError

_LABEL_NAMES = frozenset({"label", "labels", "class", "prediction", "predict", "predicted_label"})
_SUM_TOLERANCE = 0.02  # scores that were rounded for the wire still pass


def read_reply(output: Any) -> Reply:
    """Accepts labels, a probability table, the second class's probability, or a pair of labels and table."""
    if hasattr(output, "detach"):
        output = output.detach().cpu().numpy()
    if isinstance(output, tuple) and len(output) == 2 and np.ndim(output[0]) > 0:
        scores = read_reply(output[1])
        table = scores.labels if scores.probabilities is None else scores.probabilities
        return Reply(np.asarray(output[0]).ravel(), table, scores.classes)
    try:
        if isinstance(output, Mapping):
            return _from_columns(pd.DataFrame({key: list(values) for key, values in output.items()}))
        if isinstance(output, list) and output and isinstance(output[0], Mapping):
            return _from_columns(pd.DataFrame(output))
        if isinstance(output, pd.DataFrame):
            return _from_columns(output)
        values = np.atleast_1d(np.asarray(output))
        if values.dtype == object and values.ndim == 1 and len(values) and np.ndim(values[0]) == 1:
            values = np.stack(list(values))
    except (TypeError, ValueError):
        raise ModelError("Its answer is neither labels nor a table of probabilities.") from None
    if values.ndim > 1 and values.shape[1:] != (1,):
        return Reply(probabilities=values)
    values = values.ravel()
    if values.dtype == object and pd.api.types.infer_dtype(values) in ("floating", "mixed-integer-float"):
        values = values.astype(float)
    if values.dtype.kind == "f" and not np.array_equal(values, np.round(values)):
        return Reply(probabilities=values)
    return Reply(labels=values)


def _from_columns(frame: pd.DataFrame) -> Reply:
    named = [name for name in frame.columns if str(name).casefold() in _LABEL_NAMES]
    if frame.shape[1] == 1:
        return read_reply(frame.iloc[:, 0].tolist())
    labels = frame[named[0]].to_numpy() if named else None
    rest = frame.drop(columns=named[:1])
    if rest.shape[1] > 1:
        return Reply(labels, rest.to_numpy(), tuple(rest.columns))
    return read_reply((labels, rest.iloc[:, 0].tolist()))


def probability_table(given: Array, rows: int) -> Floats:
    """Probabilities as float64 of (record, class), refused unless they are probabilities."""
    try:
        table = np.asarray(given, dtype=np.float64)
    except (TypeError, ValueError):
        raise ModelError("Its probabilities are not numbers.") from None
    if table.ndim == 1 or table.shape[1:] == (1,):
        table = np.column_stack([1 - table.ravel(), table.ravel()])
    if table.ndim != 2 or len(table) != rows:
        raise ModelError(f"It answered {rows} queries with a table of shape {np.shape(given)}.")
    low, high = table.min(), table.max()
    if np.isnan(low):
        raise ModelError("Some of its probabilities are NaN. Does it get a value that it cannot handle?")
    if low < -1e-6 or high > 1 + 1e-6:
        raise ModelError(
            "Its scores lie outside 0 to 1, so they are not probabilities.\n"
            "Only classifiers can be audited, not regressors. If these are logits, apply softmax to them."
        )
    sums = table @ np.ones(table.shape[1])
    if sums.min() < 1 - _SUM_TOLERANCE or sums.max() > 1 + _SUM_TOLERANCE:
        raise ModelError(
            "Its probabilities do not add up to 1 for each record.\n"
            "Was it saved by another version of its library, or does it predict several labels at once?"
        )
    return table
