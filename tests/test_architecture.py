"""What docs/architecture.md says to add works as it says, on a copy of the engine."""

import ast
import graphlib
import json
import os
import re
import shutil
import subprocess
import sys

import grimp
import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier

from attrisk.analyses.attribute.attacks import ATTACKS
from tests.pipeline.people import people, write_spec
from tests.support import ROOT


@pytest.fixture
def engine(tmp_path):
    return shutil.copytree(ROOT / "engine/attrisk", tmp_path / "engine/attrisk")


def example(name):
    page = (ROOT / "docs/architecture.md").read_text()
    return re.search(rf"<!-- {name} -->\n```python\n(.*?)```", page, re.DOTALL)[1]


def insert(file, after, text, imported=""):
    code = file.read_text()
    assert code.count(after) == 1
    file.write_text(
        code.replace(after, after + text).replace("\nfrom attrisk", f"\n{imported}\nfrom attrisk", 1)
    )


def audited(engine, spec):
    """Run a spec with the changed engine. Gives the exit status, the summary and the page."""
    out = spec.parent / "run"
    command = [sys.executable, "-m", "attrisk", "run", spec, "--out", out, "--json"]
    environment = {**os.environ, "PYTHONPATH": str(engine.parent)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout), (out / "report.html").read_text()


@pytest.mark.slow
def test_a_doubt_is_one_row_and_one_detector(engine, tmp_path):
    insert(engine / "policy/doubts.py", "DOUBTS = {\n", example("row"))
    detector = '    yield doubt("tiny-table", records=people)\n'
    insert(engine / "analyses/attribute/evidence.py", 'finding.records)["train"]\n', detector)

    status, summary, page = audited(engine, write_spec(tmp_path, policy={"max_exposure": 1.0}, attacks=None))
    assert (status, summary["policy"]["checks"][0]["doubts"]) == (4, ["tiny-table"])
    assert "It has only 900 training records." in page
    assert "Train it on more people." in page


@pytest.mark.slow
def test_an_analysis_is_one_package_and_one_line(engine, tmp_path):
    (engine / "analyses/certain").mkdir()
    (engine / "analyses/certain/__init__.py").touch()
    (engine / "analyses/certain/analysis.py").write_text(example("analysis"))
    imported = "from attrisk.analyses.certain.analysis import Certain"
    insert(engine / "pipeline/plan.py", "    ModelFileSearch,\n", "    Certain,\n", imported)

    spec = write_spec(tmp_path, sensitive=[], policy={"max_membership": 0.05}, membership={"references": 0})
    for name, seed in (("holdout", 1), ("train", 0)):
        noise = pd.DataFrame(np.random.default_rng(seed).normal(size=(500, 3)), columns=["a", "b", "y"])
        (table := noise.assign(y=noise.y > 0)).to_csv(tmp_path / f"{name}.csv", index=False)
    model = KNeighborsClassifier(25, weights="distance").fit(table[["a", "b"]], table.y)
    joblib.dump(model, tmp_path / "tree.joblib")

    status, summary, page = audited(engine, spec)
    (own,) = (one for one in summary["rulings"] if one["analysis"] == "certainty")
    assert (status, [check["outcome"] for check in own["checks"]]) == (3, ["breached"])
    assert own["checks"][0] in summary["policy"]["checks"]
    assert 'tree · certainty<span class="badge">identifiable' in page


@pytest.mark.slow
def test_an_attack_that_needs_only_scores_counts_as_its_role_says(engine, tmp_path):
    attacks = engine / "analyses/attribute/attacks"
    (attacks / "likeliest.py").write_text(example("attack"))
    insert(attacks / "__init__.py", "_LISTED = ", "LIKELIEST, ", "from .likeliest import LIKELIEST")

    spec = write_spec(
        tmp_path, attacks=["likeliest"], sensitive=["secret", "extra"], data=with_extra(tmp_path)
    )
    status, summary, _ = audited(engine, spec)
    taken, not_taken = summary["findings"]
    assert [(one["attack"], one["role"]) for one in taken["scenarios"][0]["attacks"]] == [
        ("likeliest", "exposure")
    ]
    assert (status, taken["verdict"], taken["exposure"]["attack"]) == (0, "inferable", "likeliest")
    assert "not an input" in not_taken["scenarios"][0]["skipped"]["likeliest"]


def with_extra(folder):
    """The people with one more column, which the model does not take."""
    people().assign(extra=["a", "b"] * 450).to_csv(folder / "wider.csv", index=False)
    return {"train": "wider.csv", "label": "y"}


def test_no_code_outside_the_attacks_knows_one_by_name():
    """The papers' reproduction does, and `summary.json` names two roles after their attacks."""
    allowed = ("analyses/attribute/attacks", "workflows/reproduce", "formats/summary.py")
    for file in (ROOT / "engine/attrisk").rglob("*.py"):
        if not str(file.relative_to(ROOT / "engine/attrisk")).startswith(allowed):
            texts = {
                node.value for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Constant)
            }
            named = texts & ATTACKS.keys() - {"margin"}  # a word of the policy and of XGBoost too
            assert not named, f"{file} holds {named}. Use the declaration, or give the attack another name."


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions count too. The package's own names load on first use, and so are left out."""
    graph = grimp.build_graph("attrisk", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules - {"attrisk"}}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 200
