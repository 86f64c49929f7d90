"""The attack in docs/architecture.md works as the manual says: one new file, and one new line."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys

from attrisk.analyses.attribute.attacks import ATTACKS
from tests.pipeline.people import people, write_spec
from tests.support import ROOT


def test_an_attack_that_needs_only_scores_counts_as_its_role_says(tmp_path):
    attacks = (
        shutil.copytree(ROOT / "engine/attrisk", tmp_path / "engine/attrisk") / "analyses/attribute/attacks"
    )
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)
    (attacks / "likeliest.py").write_text(code)
    listed = (attacks / "__init__.py").read_text()
    (attacks / "__init__.py").write_text(
        listed.replace("_LISTED = ", "from .likeliest import LIKELIEST\n_LISTED = LIKELIEST, ")
    )

    spec = write_spec(
        tmp_path, attacks=["likeliest"], sensitive=["secret", "extra"], data=with_extra(tmp_path)
    )
    command = [sys.executable, "-m", "attrisk", "run", spec, "--out", tmp_path / "run", "--json"]
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "engine")}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr

    taken, not_taken = json.loads(done.stdout)["findings"]
    assert [(one["attack"], one["role"]) for one in taken["scenarios"][0]["attacks"]] == [
        ("likeliest", "exposure")
    ]
    assert (taken["verdict"], taken["exposure"]["attack"]) == ("inferable", "likeliest")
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
            named = texts & ATTACKS.keys()
            assert not named, f"{file} holds {named}. Use the declaration, or give the attack another name."
