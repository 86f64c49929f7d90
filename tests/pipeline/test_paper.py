"""The attack paper's figures, from its published splits, through the command and Ray."""

import joblib
import pytest
import yaml

import attrisk
from tests.pipeline.people import overall
from tests.support import PAPER, data_path, paper_model, run_command

pytestmark = pytest.mark.slow


def audited(capsys, folder, table, models, executor, **settings):
    train, holdout, label, sensitive = PAPER[table]
    for name in models:
        joblib.dump(paper_model(table, name), folder / f"{name}.joblib")
    files = {"train": train, "holdout": holdout}
    spec = {
        "data": {split: str(data_path(f"attack-paper/{file}")) for split, file in files.items()}
        | {"label": label},
        "models": {name: f"{name}.joblib" for name in models},
        "trust_pickle": True,
        "sensitive": [sensitive],
        "attacks": ["csmia", "lomia"],
        **settings,
    }
    (folder / "audit.yaml").write_text(yaml.safe_dump(spec))
    assert (
        run_command(capsys, "run", folder / "audit.yaml", "--out", folder / "run", "--executor", executor)[0]
        == 0
    )
    return attrisk.load(folder / "run")


def test_adult(shared_ray, capsys, tmp_path):
    result = audited(capsys, tmp_path, "adult", ["tree", "mlp"], "ray", subgroups=["sex", "race"])
    for model in ("tree", "mlp"):
        for column, group, accuracy in [
            ("sex", "Female", 0.859),
            ("sex", "Male", 0.624),
            ("race", "Black", 0.782),
        ]:
            found = overall(result, model=model, group_by=column, group=group)
            assert found.accuracy["lomia"] == pytest.approx(accuracy, abs=0.015)
    assert overall(result, model="mlp").mcc["csmia"] == pytest.approx(0.45, abs=0.02)
    assert overall(result, model="tree", group_by="case", group="1").n["csmia"] == 8_920


def test_gss_forest(capsys, tmp_path):
    found = overall(audited(capsys, tmp_path, "gss", ["forest"], "local"))
    assert found.mcc["csmia"] == pytest.approx(0.82, abs=0.02)
    assert found.mcc["lomia"] >= 0.2
