"""What a job uploads, and what `attrisk submit` does with a stand-in for the dashboard."""

import functools
import json

import pytest

from attrisk.cli.main import main
from attrisk.runtime import jobs_api
from attrisk.spec.loading import load_spec
from attrisk.workflows.submit import stage
from tests.runtime.servers import DROP, HANG, gateway
from tests.support import attrisk_command, run_command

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
harden:
  guarantee: true
  scorer: ../tools/profit.py:score
  candidates: ["smaller:fit", {settings: {max_depth: 3}}]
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
        "tools/profit.py": "",
        "project/smaller.py": "",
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
        *("other.py", "beside.py", "ages.py", "profit.py", "smaller.py"),
    }


def test_the_uploaded_spec_means_the_same_in_its_new_folder(staging):
    expected = load_spec(staging.parent / "project/nightly.yaml").model_dump()
    expected["models"]["nearby"]["function"] = "other.py:predict"
    expected["harden"]["scorer"] = "profit.py:score"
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


class Dashboard:
    """Keeps jobs as Ray's job server does, and runs none. tests/runtime/test_cluster.py has the real one."""

    def __init__(self):
        self.jobs, self.tokens = {}, set()
        self.fault = lambda request: None

    def __call__(self, request, forward):
        self.tokens.add(request.headers["Authorization"])
        if fault := self.fault(request):
            return fault
        answer = {"ray_version": "2.61.0"}
        if request.command == "POST":
            job = json.loads(request.body)
            if job["submission_id"] in self.jobs:
                return 500, {}, b"Job already exists"
            self.jobs[job["submission_id"]] = job | {"type": "SUBMISSION", "status": "PENDING"}
            answer = dict.fromkeys(("job_id", "submission_id"), job["submission_id"])
        elif request.path == "/api/jobs/":
            answer = [{"type": "DRIVER", "status": "RUNNING", "entrypoint": ""}, *self.jobs.values()]
        return 200, {}, json.dumps(answer).encode()


@pytest.fixture
def dashboard():
    return Dashboard()


@pytest.fixture
def submit(dashboard, tmp_path, monkeypatch, capsys):
    (tmp_path / "audit.yaml").write_text("{data: {train: t, label: y}, models: {m: 'own:f'}, sensitive: s}")
    (tmp_path / "own.py").write_text("")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RAY_AUTH_MODE", raising=False)
    monkeypatch.setenv("RAY_AUTH_TOKEN", "ours")
    monkeypatch.setattr("attrisk.workflows.submit.copy_package", lambda _: None)  # slow to hash
    in_process = functools.partial(run_command, capsys)
    with gateway(None, dashboard) as url:

        def submit(out="s3://payroll/run", *more, run=in_process):
            return run(
                "submit", "audit.yaml", "--address", url, "--detach", *more, *["--out", out] * bool(out)
            )

        yield submit


def test_only_a_running_job_for_the_same_folder_is_rejoined(dashboard, submit):
    status, first, _ = submit()
    assert (status, submit()[:2]) == (0, (0, first))
    other = submit("s3://payroll/other")[1]
    dashboard.jobs[first.strip()]["status"] = "FAILED"
    assert [first, other, submit()[1]] == [f"{job}\n" for job in dashboard.jobs]
    assert not any("payroll" in str(job["metadata"]) for job in dashboard.jobs.values())


@pytest.mark.parametrize(
    ("file", "old", "new"), [("audit.yaml", "label: y", "label: z"), ("own.py", "", "1")]
)
def test_a_running_job_with_another_spec_or_other_code_is_refused(
    dashboard, submit, tmp_path, file, old, new
):
    job = submit()[1].strip()
    (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new))
    status, _, message = submit()
    assert (status, list(dashboard.jobs)) == (2, [job])
    assert "another spec or other code" in message
    assert f"--stop {job}" in message


@pytest.mark.parametrize(
    ("first", "second", "words"), [([], ["--harden"], "an audit"), (["--harden"], [], "a hardening")]
)
def test_an_audit_and_a_hardening_do_not_rejoin_each_other(dashboard, submit, first, second, words):
    job = submit("s3://payroll/run", *first)[1]
    status, _, message = submit("s3://payroll/run", *second)
    assert (status, f"is writing {words}" in message, len(dashboard.jobs)) == (2, True, 1)
    status, again, message = submit("s3://payroll/run", *first)
    assert (status, again, f"already writing this {words.split()[1]}" in message) == (0, job, True)


def test_an_audit_and_a_hardening_have_default_folders_of_their_own(dashboard, submit, tmp_path):
    assert (submit(None)[0], submit(None, "--harden")[0]) == (0, 0)
    audit, hardening = (job["entrypoint"] for job in dashboard.jobs.values())
    assert f'run "$OLDPWD"/audit.yaml --out {tmp_path}/attrisk-audit ' in audit
    assert f'harden "$OLDPWD"/audit.yaml --out {tmp_path}/hardened-audit ' in hardening


def test_a_scorers_name_is_not_taken_for_a_module(tmp_path):
    (tmp_path / "audit.yaml").write_text(SPEC.replace("../tools/profit.py:score", "roc_auc"))
    stage(load_spec(tmp_path / "audit.yaml"), tmp_path / "staging")
    assert load_spec(tmp_path / "staging/audit.yaml").harden.scorer == "roc_auc"


@pytest.mark.parametrize("path", ["models:/loans/3", "runs:/0a1b/model", "s3://b/m.skops", "/m.skops"])
def test_only_a_path_is_said_not_to_be_uploaded(submit, monkeypatch, path):
    monkeypatch.setattr("attrisk.workflows.submit._inputs", lambda _: [path])
    assert ("Files are not uploaded" in submit()[2]) == (path == "/m.skops")


def test_two_commands_that_both_find_no_job_share_one(dashboard, submit):
    job, stale = submit()[1], [(200, {}, b"[]")]
    dashboard.fault = lambda request: request.path == "/api/jobs/" and stale and stale.pop()
    assert (submit()[:2], stale, len(dashboard.jobs)) == ((0, job), [], 1)


@pytest.mark.parametrize("step", ["GET /api/version", "GET /api/jobs", "GET /api/packages", "POST"])
def test_a_dashboards_passing_faults_give_status_1_and_its_lasting_ones_2(
    dashboard, submit, monkeypatch, step
):
    expected = dict.fromkeys((429, 500, 502, 503, 504, DROP, HANG), 1) | dict.fromkeys((400, 401, 403), 2)
    if "packages" not in step:  # where it only means that the code is not yet uploaded
        expected[404] = 2
    for fault, status in expected.items():
        monkeypatch.setattr(jobs_api, "REQUEST_SECONDS", 0.1 if fault == HANG else 60)
        dashboard.fault = lambda request, fault=fault: request.requestline.startswith(step) and fault
        assert (fault, submit()[0]) == (fault, status)


@pytest.mark.parametrize("kept", ["variable", "named file", "home"])
def test_the_token_is_sent_without_rays_mode_being_set(dashboard, submit, tmp_path, monkeypatch, kept):
    """Only an older Ray would hold it back, as under `make test-lowest`."""
    if kept != "variable":
        monkeypatch.delenv("RAY_AUTH_TOKEN")
        (file := tmp_path / ".ray/auth_token").parent.mkdir()
        file.write_text("ours")
        monkeypatch.setenv(
            *(("HOME", str(tmp_path)) if kept == "home" else ("RAY_AUTH_TOKEN_PATH", str(file)))
        )
    # A process of its own, since a Ray that runs in this one keeps its token.
    assert (submit(run=attrisk_command).returncode, dashboard.tokens) == (0, {"Bearer ours"})
