"""Partial knowledge on Adult: the exact tree paths, and the sampled grid."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

import attrisk
from benchmarks.queries import Stage
from benchmarks.support import LABEL, SECRET, Figure, Target, adult, at_least, at_most, seconds
from tests.support import fit_pipeline

TWO = ["capitalgain", "occupation"]
BRUTE_RECORDS = 100


def _csmia(pipeline: Any, people: pd.DataFrame, unknown: list[str], **queries: Any) -> float:
    """CSMIA's MCC over all records, from a whole audit."""
    settings = {"unknown": [unknown] if unknown else [], "queries": queries, "executor": "local"}
    metrics = attrisk.audit(
        pipeline, people, label=LABEL, sensitive=SECRET, attacks=["csmia"], **settings
    ).metrics
    wanted = (metrics.attack == "csmia") & (metrics.group_by == "") & (metrics.unknown == "+".join(unknown))
    return float(metrics.mcc[wanted].item())


def _tree(train: pd.DataFrame, nine: list[str]) -> Iterator[Figure]:
    pipeline = fit_pipeline("tree", train, LABEL)
    plan, _ = Stage(pipeline, train).timed(*nine)
    yield Figure("tree, nine unknown: queries answered exactly", plan.logical * plan.exact, at_least(5e18))
    yield Figure("tree, nine unknown: csmia MCC", _csmia(pipeline, train, nine), Target(0.42, 0.46))
    without, with_nine = (seconds(lambda u=u: _csmia(pipeline, train, u), 5) for u in ([], nine))
    yield Figure(
        "tree: a csmia audit with that scenario, against one without",
        with_nine / without,
        at_most(2),
        "times",
    )
    sampled = _csmia(pipeline, train, nine, shortcuts=False)
    yield Figure(
        "tree, nine unknown: sampled MCC off exact",
        abs(sampled - _csmia(pipeline, train, nine)),
        at_most(0.02),
    )


def _boosted(train: pd.DataFrame, people: pd.DataFrame) -> Iterator[Figure]:
    pipeline = fit_pipeline("boosted", train, LABEL)
    plan, taken = Stage(pipeline, people).timed(*TWO)
    queries = people.drop(columns=[LABEL, SECRET, *TWO]).head(BRUTE_RECORDS)
    for name in (SECRET, *TWO):
        queries = queries.merge(people[[name]].drop_duplicates(), how="cross")
    brute = seconds(lambda: pipeline.predict_proba(queries)) * plan.logical / len(queries)
    yield Figure("boosted, two unknown: exact sums", taken, unit="s")
    yield Figure(
        "boosted, two unknown: against batched brute force", plan.exact * brute / taken, at_least(50), "times"
    )


def _mlp(train: pd.DataFrame, people: pd.DataFrame, nine: list[str]) -> Iterator[Figure]:
    pipeline = fit_pipeline("mlp", train, LABEL)
    yield Figure(
        "mlp, nine unknown: a csmia audit", seconds(lambda: _csmia(pipeline, people, nine)), at_most(300), "s"
    )
    some = people.head(len(people) // 4)
    exact = _csmia(pipeline, some, TWO)
    sampled = _csmia(pipeline, some, TWO, budget=len(some) * 2 * 64, shortcuts=False)
    yield Figure("mlp, two unknown: MCC on 64 sampled points, off exact", abs(sampled - exact), at_most(0.02))


def measure(scale: float) -> Iterator[Figure]:
    train, _ = adult()
    people = train.head(max(2000, int(len(train) * scale)))
    nine = sorted(set(train) - {LABEL, SECRET})
    with threadpool_limits(1):
        yield from _tree(train, nine)
        yield from _boosted(train, people)
        yield from _mlp(train, people, nine)
