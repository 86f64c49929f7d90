"""The spec that `harden` hands over."""

import pandas as pd
import skops.io

from attrisk.spec.loading import load_spec
from tests.hardening.support import HOLDOUT, TRAIN, TREE, harden


def test_a_value_that_looks_like_a_number_stays_text(tmp_path):
    pd.concat([TRAIN.assign(part="2E50"), HOLDOUT.assign(part="test")]).to_csv(
        tmp_path / "a.csv", index=False
    )
    skops.io.dump(TREE, tmp_path / "tree.skops")
    data = {"split": {"column": "part", "train": "2E50", "holdout": "test"}}
    about = {"data": data, "sensitive": "smoker", "policy": {"max_memorisation": 0.2}, "budget": 4}
    harden(tmp_path / "tree.skops", tmp_path / "a.csv", None, out=tmp_path / "out", **about)
    assert load_spec(tmp_path / "out/audit.yaml").data.split.train == "2E50"
