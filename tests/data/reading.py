"""Staging a table and reading its values back as plain Python."""

import numpy as np
import pandas as pd
import pytest

from attrisk.core.errors import InputError
from attrisk.data.staging import stage
from attrisk.spec.sections import ReadOptions


def staged(train, holdout=None, wanted=None, others=False, **options):
    sources = {"train": train} if holdout is None else {"train": train, "holdout": holdout}
    return stage(sources, ReadOptions(**options), wanted, others=others)


def values(table, name, split="train"):
    column, held = table.columns[name], table.read(split, 0, table.sizes[split], [name])[name]
    if column.is_coded:
        return [None if code < 0 else column.values[code] for code in held]
    return [None if np.isnan(number) else number for number in held.tolist()]


def contents(table):
    return {name: values(table, name) for name in table.columns}


def refusal(*sources, **options):
    with pytest.raises(InputError) as caught:
        staged(*sources, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def people(count=60):
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "age": random.integers(18, 80, count),
            "home town": random.choice(["Zürich", "São Paulo", "Köln, Nord", 'The "Bay"; East'], count),
            "pay": random.integers(50_000, 9_000_000, count) / 100,
            "marital": random.choice(["Married", "Single", None], count),
            "owner": random.random(count) < 0.5,
        }
    )


def expected(frame):
    """What `contents` should give, worked out by pandas."""

    def plain(value):
        return None if pd.isna(value) else str(value) if isinstance(value, bool) else value

    return {name: [plain(value) for value in frame[name].tolist()] for name in frame}
