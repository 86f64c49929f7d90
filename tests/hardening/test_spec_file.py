"""The spec that `harden` hands over."""

import pandas as pd
import skops.io

from attrisk.spec.loading import load_spec
from tests.hardening.support import HOLDOUT, MEMBERSHIP, TRAIN, TREE, harden


def test_a_value_that_looks_like_a_number_stays_text(tmp_path):
    pd.concat([TRAIN.assign(part="2E50"), HOLDOUT.assign(part="test")]).to_csv(
        tmp_path / "a.csv", index=False
    )
    skops.io.dump(TREE, tmp_path / "tree.skops")
    data = {"split": {"column": "part", "train": "2E50", "holdout": "test"}}
    harden(tmp_path / "tree.skops", tmp_path / "a.csv", None, data=data, out=tmp_path / "out", **MEMBERSHIP)
    assert load_spec(tmp_path / "out/audit.yaml").data.split.train == "2E50"
