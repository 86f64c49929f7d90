"""How often the attacks on a file raise a false alarm, and what they add to an audit's time.

A model that was trained on strangers has no members among the audited people. The seeds are the populations'
numbers, from 0, and the kinds of model take turns.
"""

import tempfile
import time
import warnings
from collections.abc import Iterable
from unittest import mock

from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, TargetEncoder
from threadpoolctl import threadpool_limits

import attrisk
from attrisk.analyses.model_file.analysis import ModelFileSearch
from attrisk.pipeline import plan
from benchmarks.membership import LABEL, hospital_stays
from benchmarks.support import Figure, at_most
from tests.contents.support import inputs, people, released
from tests.contents.test_scrubbing import TREES

POPULATIONS, PEOPLE = 200, 1_000
MODELS = [
    *TREES.values(),
    KNeighborsClassifier,
    lambda: make_pipeline(QuantileTransformer(n_quantiles=300), LogisticRegression()),
    lambda: make_pipeline(
        make_column_transformer((TargetEncoder(), ["code"]), remainder="passthrough"), LogisticRegression()
    ),
]
HOLDOUTS = {
    "a fair holdout": lambda table: table,
    "a shifted holdout": lambda table: table.assign(a=table.a + 0.5, code=table.code + 500),
    "no holdout": lambda table: None,
}


def is_breached(seed: int, holdout_of) -> bool:
    """Half of the populations have round numbers, which match by chance. All have codes that few share."""
    table = people(3 * PEOPLE, seed, code=lambda random: random.integers(5_000, size=3 * PEOPLE))
    table = table.round(2) if seed // len(MODELS) % 2 else table
    strangers, train, holdout = (table[at : at + PEOPLE] for at in range(0, len(table), PEOPLE))
    model = MODELS[seed % len(MODELS)]().fit(inputs(strangers), strangers.y)
    settings = {"policy": {"max_membership": 0.02}, "membership": {"references": 4}}
    waived = {"waive": ["categories", "accuracy"]}
    result = released(model, train, holdout_of(holdout), model_options=waived, **settings)
    return any(one.analysis == "file" and one.outcome == "breached" for one in result.summary.policy.checks)


def added_time(scale: float) -> Iterable[Figure]:
    """Audit without the file's analysis, and then twice more into that folder: without it, and with it."""
    stays = hospital_stays(scale)
    train, holdout = stays[: len(stays) * 4 // 5], stays[len(stays) * 4 // 5 :]
    model = RandomForestClassifier().fit(train.drop(columns=LABEL), train[LABEL])
    without, taken = tuple(one for one in plan.ANALYSES if one is not ModelFileSearch), []
    with tempfile.TemporaryDirectory() as out:
        for analyses in (without, without, plan.ANALYSES):
            started = time.process_time()
            with mock.patch.object(plan, "ANALYSES", analyses):
                attrisk.audit(
                    model, train, holdout=holdout, label=LABEL, membership=True, executor="local", out=out
                )
            taken.append(time.process_time() - started)
    yield Figure(f"a default forest on {len(train):,} records: a membership audit", taken[0], unit="s")
    yield Figure("what the file's analysis adds to that", (taken[2] - taken[1]) / taken[0], at_most(0.2))


def measure(scale: float) -> Iterable[Figure]:
    warnings.simplefilter("ignore")
    seeds = range(max(int(POPULATIONS * scale), 2))
    with threadpool_limits(1):
        yield from added_time(scale)
        for title, holdout_of in HOLDOUTS.items():
            breaches = sum(is_breached(seed, holdout_of) for seed in seeds)
            yield Figure(
                f"strangers' files, {title}: breached",
                breaches,
                at_most(0.05 * len(seeds)),
                f"of {len(seeds)}",
            )
