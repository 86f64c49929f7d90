"""Tables for the tests of the search."""

import numpy as np
import pandas as pd

from tests.support import data_path

ADULT_COLUMNS = [
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation"),
    *("relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week", "native-country"),
    "class",
]


def adult_files():
    return [str(data_path(f"uci-adult/adult.{part}")) for part in ("data", "test")]


def noise(records, columns, seed):
    """Independent columns: even, skewed, many-valued, rare, continuous, mostly zero, and with gaps."""
    random = np.random.default_rng(seed)
    kinds = [
        lambda: random.choice(list("abc"), records),
        lambda: np.minimum(random.geometric(0.4, records), 30).astype(str),
        lambda: random.normal(size=records),
        lambda: np.char.add("v", random.integers(0, 40, records).astype(str)),
        lambda: random.random(records) < 0.02,
        lambda: np.where(random.random(records) < 0.9, 0, random.exponential(50, records)),
        lambda: np.where(random.random(records) < 0.2, np.nan, random.integers(0, 4, records)),
    ]
    return pd.DataFrame({f"c{index}": kinds[index % len(kinds)]() for index in range(columns)})


def noisy_copy(column, changed, seed):
    """The column with this share of its cells drawn again."""
    random = np.random.default_rng(seed)
    return np.where(random.random(len(column)) < changed, random.permutation(np.asarray(column)), column)


def chain(records=3_000):
    """`near` copies `secret`, `far` follows another part of `near`, and `farther` another part of `far`."""
    random = np.random.default_rng(0)
    secret, first, second, other = random.integers(0, 2, (4, records))
    parts = {"secret": secret, "near": 2 * secret + first, "far": 2 * first + second, "farther": second}
    return pd.DataFrame({**parts, "other": other})
