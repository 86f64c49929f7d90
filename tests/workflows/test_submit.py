"""What a job uploads, and what `attrisk submit` refuses without a cluster."""

import pytest

from attrisk.cli.main import main
from attrisk.spec.loading import load_spec
from attrisk.workflows.submit import stage

SPEC = """
data: {train: [a.csv, "s3://bucket/b.csv"], holdout: ../h.csv, label: "1e3"}
models:
  file: {path: model.skops, classes: ["010", "No", "true"]}
  own: scoring:predict
  nearby: ../tools/other.py:predict
  served: {url: "http://127.0.0.1:9/invocations", token_env: MODEL_TOKEN, timeout: 0.00001}
imports: [features.steps, json]
sensitive: [{column: age, bins: [30, 50.5], recompute: "ages:derive"}, {column: "ménage 😀", positive: "~"}]
policy:
  max_exposure: 0.3
  accepted: [{sensitive: age, limit: max_exposure, reason: r, by: DPO, until: 2027-06-30}]
"""


@pytest.fixture
def staging(tmp_path):
    for name, text in {
        "project/nightly.yaml": SPEC,
        "project/scoring.py": "import numpy\nfrom helpers import scale",
        "project/helpers.py": "def scale():\n    import scoring",
        "project/features/__init__.py": "",
        "project/features/steps.py": "not Python (",
        "project/features/people.csv": "",
        "project/features/.venv/site.py": "",
        "project/ages.py": "",
        "project/settings.py": "PASSWORD = 1",
        "project/.env": "",
        "project/.gitignore": "*.py",
        "project/a.csv": "",
        "project/model.skops": "",
        "tools/other.py": "import beside",
        "tools/beside.py": "",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "staging").mkdir()
    stage(load_spec(tmp_path / "project/nightly.yaml"), tmp_path / "staging")
    return tmp_path / "staging"


def test_only_the_spec_and_the_code_that_it_needs_are_uploaded(staging):
    files = {str(file.relative_to(staging)) for file in staging.rglob("*") if file.is_file()}
    assert "attrisk/__main__.py" in files
    assert not any(name.endswith(".pyc") for name in files)
    assert {name for name in files if not name.startswith("attrisk/")} == {
        *("audit.yaml", "scoring.py", "helpers.py", "features/__init__.py", "features/steps.py"),
        *("other.py", "beside.py", "ages.py"),
    }


def test_the_uploaded_spec_means_the_same_in_its_new_folder(staging):
    expected = load_spec(staging.parent / "project/nightly.yaml").model_dump()
    expected["models"]["nearby"]["function"] = "other.py:predict"
    assert load_spec(staging / "audit.yaml").model_dump() == expected


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Give one of these"),
        (["audit.yaml", "--stop", "job"], "Give one of these"),
        (["--status", "job", "--detach"], "go with a spec"),
        (["absent.yaml"], "no spec file"),
        (["audit.yaml"], "Say where the results go"),
        (["--status", "job", "--address", "ray://127.0.0.1:1"], "dashboard's URL"),
        (["--status", "job", "--address", "http://me:hidden@127.0.0.1:1"], "no password"),
        (["--status", "job", "--address", "http://:hidden@127.0.0.1:1"], "no password"),
    ],
)
def test_bad_commands_are_refused(arguments, words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "audit.yaml").write_text(
        "{data: {train: 's3://b/t', label: y}, models: {m: m.skops}, sensitive: s}"
    )
    with pytest.raises(SystemExit) as end:
        main(["submit", "--address", "http://127.0.0.1:1", *arguments])
    message = capsys.readouterr().err
    assert (end.value.code, words in message, "hidden" in message) == (2, True, False)
