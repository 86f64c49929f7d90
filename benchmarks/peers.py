"""Whole audits against SACRO-ML, ART and the bare queries, on one core. ATTRISK_PEERS names their Python."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import attrisk
from benchmarks.support import LABEL, SECRET, Figure, Skipped, adult, adult_shaped, at_least, at_most, seconds
from tests.support import fit_pipeline

ADULT_RECORDS = 35_222
BATCH = 65_536


def audit(model, train, **options):
    return attrisk.audit(model, train, label=LABEL, sensitive=SECRET, executor="local", **options)


def peer(name, train, holdout=None, fitted=None):
    frame = pd.concat([train, holdout])
    others = pd.get_dummies(frame.drop(columns=[SECRET, LABEL]), dtype=float)
    x = np.column_stack([frame[SECRET] == "Married", others]).astype(np.float32)
    return run_peer(name, x, pd.factorize(frame[LABEL], sort=True)[0], len(train), fitted)


def run_peer(name, x, y, train, fitted=None, **more):
    """Run a peer on one core. The first `train` rows are the training split."""
    python = os.environ.get("ATTRISK_PEERS")
    if not python:
        raise Skipped("ATTRISK_PEERS does not name the peers' Python; `make benchmarks` sets it up")
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/arrays.npz", x=x, y=y, train=train, fitted=fitted or train, **more)
        command = [Path(python).absolute(), "-P", Path(__file__).with_name("_peers.py"), name, "arrays.npz"]
        one_core = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        done = subprocess.run(command, cwd=folder, env=one_core, capture_output=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def bare_queries(model, frame):
    inputs = frame.drop(columns=LABEL)
    for start in range(0, len(inputs), BATCH):
        for value in ("Married", "Single"):
            model.predict_proba(inputs[start : start + BATCH].assign(**{SECRET: value}))


def on_adult():
    train, holdout = adult()
    model = fit_pipeline("tree", train, LABEL)
    with tempfile.TemporaryDirectory() as folder:
        whole = seconds(
            lambda: audit(model, train, holdout=holdout, subgroups=["sex", "race"], out=folder),
            clock=time.process_time,
        )
    yield Figure("default audit of Adult's tree, with the report", whole, at_most(20), "CPU s")
    ours = seconds(lambda: audit(model, train, holdout=holdout, attacks=["csmia"]).metrics, repeats=5)
    yield Figure("csmia audit of Adult's tree", (len(train) + len(holdout)) / ours, unit="records/s")
    theirs = peer("sacroml", train, holdout)["seconds"]
    yield Figure("that audit / SACRO-ML's AttributeAttack", theirs / ours, at_least(20), "x")


def on_a_million(scale):
    frame = adult_shaped(int(1_000_000 * scale))
    model = fit_pipeline("tree", frame[:ADULT_RECORDS], LABEL)
    ours = seconds(lambda: audit(model, frame, attacks=["csmia"]).metrics, repeats=3)
    bare = seconds(lambda: bare_queries(model, frame), repeats=3)
    yield Figure("csmia audit of 1M records", len(frame) / ours, unit="records/s")
    yield Figure("that audit / the bare queries of a batched Pipeline loop", bare / ours, at_least(1.5), "x")

    # ART's attack is shown the model's answer on each real record. Of ours, only `observed` is.
    theirs = peer("art", frame, fitted=min(ADULT_RECORDS, len(frame)))
    yield Figure("ART's MCC, shown the real records' answers", theirs["mcc"])
    yield Figure("ART's MCC, not shown them", theirs["mcc_unseen"])
    for attack, peer_mcc in (("informed", theirs["mcc_unseen"]), ("observed", theirs["mcc"])):
        started = time.perf_counter()
        metrics = audit(model, frame, attacks=[attack]).metrics
        ours, mcc = time.perf_counter() - started, metrics.mcc[metrics.group_by == ""].item()
        yield Figure(
            f"{attack} audit of 1M records / ART's attack", theirs["seconds"] / ours, at_least(1), "x"
        )
        yield Figure(
            f"{attack}'s MCC - that of the ART that knows the same",
            mcc - peer_mcc,
            at_least(0),
            f"to {mcc:.2f}",
        )


def measure(scale):
    with threadpool_limits(1):
        yield from on_adult()
        yield from on_a_million(scale)
