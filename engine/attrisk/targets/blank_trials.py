"""Find out what stood for a missing value in training: zeros in a sparse matrix, or a filler."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from attrisk.data.records import Records
from attrisk.data.sampling import shuffled_sample
from attrisk.targets.diagnostics import Diagnostics
from attrisk.targets.experiments import MATERIAL, Experiments
from attrisk.targets.input_conversion import Reading, converter_for
from attrisk.targets.preflight.sample_fit import CLEAR_LEAD

FILLER_ADVICE = 'Name what filled its blanks in training: `data.replace: {COLUMN: {"": FILLER}}`.'


def with_zeros_as_missing(
    dense: Experiments, readings: Sequence[Reading], diagnostics: Diagnostics
) -> Experiments:
    """Give zeros as missing values if the model was trained on a sparse matrix, which holds none."""
    converters = {
        place: converter_for(one.column, replace(one.feature, missing=0), readings[place])
        for place, one in enumerate(dense.target.converters)
        if one.feature.takes == "number"
    }
    places = [place for place, one in converters.items() if (dense.pool[one.column.name] == 0).any()]
    sparse, records = dense.with_converters(converters), shuffled_sample(dense.pool, 4 * dense.size)
    ours, theirs = (one.ask(records) if places else None for one in (dense, sparse))
    if ours is None or theirs is None or (lead := dense.lead(records, theirs, ours)) <= 0:
        return dense
    # A column of 0 and 1 in a sparse matrix is split only into missing and present, so 0 and 1 look alike.
    if lead > CLEAR_LEAD or dense.ignored(places, dense.size) - sparse.ignored(places, dense.size):
        diagnostics.warn(
            "It was trained on a sparse matrix, so zeros are given to it as missing values. "
            "`missing: 0` on this model says so."
        )
        return sparse
    if lead > CLEAR_LEAD - 1:
        diagnostics.doubt(
            "It fits a little better with zeros as missing values. "
            "If it was trained on a sparse matrix, give this model `missing: 0`."
        )
    return dense


def check_filler(model: Experiments, place: int, diagnostics: Diagnostics) -> None:
    """Refuse a column whose blanks were filled for training, with none of the fillers that we try."""
    column = model.target.converters[place].column
    values = model.pool[column.name]
    is_blank = ~column.present(values)
    if model.target.saved or model.target.is_remote or is_blank.mean() < MATERIAL:
        return
    distinct, counts = np.unique(values[~is_blank], return_counts=True)
    tried = [column.blank, *distinct[np.argsort(-counts, kind="stable")[:8]]]
    base = shuffled_sample(model.pool, model.size // 8)
    stacked = Records.concat(
        [base.replace({column.name: np.full(len(base), one, values.dtype)}) for one in tried]
    )
    ours, unknown = model.ask(stacked), model.ask_with_text(place, stacked)
    if ours is None or unknown is None:
        return
    is_blank_known, *are_known = (one.any() for one in np.split(model.change(ours, unknown), len(tried)))
    if is_blank_known or len(distinct) < 2 or not any(are_known):
        return
    problem = f"It knows values of {column.name!r}, but none of the usual fillers for that column's blanks."
    fix = FILLER_ADVICE.replace("COLUMN", column.name)
    if all(are_known):
        diagnostics.refuse("categories", problem, fix)
    else:  # it has no use for some values, and the filler may be one of those
        diagnostics.warn(f"{problem} {fix}")
