"""Which of an answer's outputs are the labels, and which the probabilities."""

import re
from collections.abc import Mapping

import numpy as np

from attrisk.arrays import Array
from attrisk.targets.adapter import Reply
from attrisk.targets.endpoints.wire import Output

_LABEL = re.compile(r"(output_|predicted_)?(labels?|class(es)?|predict(ions?)?)", re.I)
_PROBABILITIES = re.compile(r"prob", re.I)
_PREFIX = re.compile(r"^(probability|proba|prob|score|p)[_.: ]", re.I)


def as_reply(outputs: Mapping[str, Output], *, had_scores: bool) -> Reply | None:
    """None when the outputs can be read in more than one way.

    A score beside a label is such a case: it may be the label's own probability, or the second class's.
    """
    rest = dict(outputs)
    named = [name for name, output in rest.items() if _LABEL.fullmatch(name) and _could_be_labels(output)]
    labels = rest.pop(named[0]).values if len(named) == 1 and len(rest) > 1 else None
    tables = {name: output for name, output in rest.items() if output.values.ndim == 2 and output.is_numeric}
    if len(tables) > 1:
        tables = {name: output for name, output in tables.items() if _PROBABILITIES.search(name)}
    if len(tables) == 1:
        (table,) = tables.values()
        return _with_probabilities(labels, table.values, table.classes)
    if any(output.values.ndim == 2 for output in rest.values()):
        return None
    if len(outputs) == 1:
        (only,) = outputs.values()
        # A batch of certain answers, all 0 or 1, looks like labels.
        is_score = only.is_numeric and (had_scores or not _could_be_labels(only))
        return Reply(probabilities=only.values.astype(float)) if is_score else Reply(only.values)
    if len(rest) > 1 and all(output.is_numeric for output in rest.values()):
        columns = np.column_stack([output.values for output in rest.values()])
        if np.allclose(columns.sum(axis=1), 1, atol=0.02):
            return _with_probabilities(labels, columns, tuple(_PREFIX.sub("", name) for name in rest))
    return None


def _could_be_labels(output: Output) -> bool:
    return output.values.ndim == 1 and not (output.is_numeric and (output.values % 1).any())


def _with_probabilities(labels: Array | None, columns: Array, classes: tuple[str, ...] | None) -> Reply:
    places = [str(place) for place in range(columns.shape[1])]
    if classes is not None and set(classes) == set(places):  # a frame's default names, not classes
        columns, classes = columns[:, [classes.index(place) for place in places]], None
    return Reply(labels, columns.astype(float), classes)
