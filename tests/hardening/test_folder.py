"""A second hardening into one folder: it touches nothing of the user's, and leaves no stale model."""

import json
import os
import shutil

import joblib
import pytest
import yaml
from sklearn.neighbors import KNeighborsClassifier

import attrisk
from attrisk.core.errors import RunError
from attrisk.hardening import run
from attrisk.policy.verdicts import decide
from tests.hardening.support import HOLDOUT, TRAIN, patients
from tests.support import fit_pipeline, run_command, status_of

LEAKY, MENDED = {"n_neighbors": 3, "weights": "distance"}, {"n_neighbors": 50, "weights": "uniform"}
OURS = ["audit.yaml", "harden.json", "model.joblib", "report.html"]


def fitted(train, settings):
    return fit_pipeline(KNeighborsClassifier(**settings), train, "ill")


def write_spec(folder, **changes):
    spec = {
        "data": {"train": "train.csv", "holdout": "holdout.csv", "label": "ill"},
        "models": {"own": "own.joblib"},
        "trust_pickle": True,
        "release": "service",
        "policy": {"max_membership": 0.1},
        "membership": {"references": 4},
        "harden": {"budget": 2, "candidates": [{"settings": MENDED}]},
    }
    (folder / "audit.yaml").write_text(yaml.safe_dump(spec | changes))


@pytest.fixture(scope="module")
def once(tmp_path_factory):
    """A model that leaks, hardened into `files/out`, with a copy from which to restore all that."""
    (folder := tmp_path_factory.mktemp("hardened") / "files").mkdir()
    TRAIN[:800].to_csv(folder / "train.csv", index=False)
    HOLDOUT.to_csv(folder / "holdout.csv", index=False)
    joblib.dump(fitted(TRAIN[:800], LEAKY), folder / "own.joblib")
    write_spec(folder)
    assert status_of("harden", folder / "audit.yaml", "--out", folder / "out", "--executor", "local") == 0
    assert present(folder / "out") == OURS
    return folder, shutil.copytree(folder, folder.with_name("copy"))


@pytest.fixture
def out(once):
    folder, copy = once
    shutil.rmtree(folder)
    return shutil.copytree(copy, folder) / "out"


@pytest.fixture
def again(out, capsys):
    return lambda: run_command(
        capsys, "harden", out.parent / "audit.yaml", "--out", out, "--executor", "local"
    )


def present(out):
    return [name for name in OURS if (out / name).exists()]


def list_only_names(out):
    """Make the list of files as the second release wrote it, and keep its time."""
    file, stat = out / "written.json", (out / "written.json").stat()
    file.write_text(json.dumps({"names": json.loads(file.read_text())["names"]}))
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))


LISTS = {
    "whole": lambda out: None,
    "empty": lambda out: (out / "written.json").write_text(""),
    "gone": lambda out: (out / "written.json").unlink(),
    "names alone": list_only_names,
}


@pytest.mark.parametrize("damage", ["whole", "empty", "names alone"])
@pytest.mark.parametrize("name", ["model.joblib", "audit.yaml", "report.html"])
def test_a_file_that_the_user_has_edited_or_replaced_is_refused_and_kept(name, damage, out, again):
    edited = (out / name).read_bytes() + b"\n# mine"
    (out / name).write_bytes(edited)
    LISTS[damage](out)
    status, _, errors = again()
    assert (status, repr(name) in errors, (out / name).read_bytes()) == (2, True, edited)


@pytest.mark.parametrize("name", ["model.joblib", "audit.yaml"])
@pytest.mark.slow
def test_the_users_file_is_kept_where_the_last_hardening_wrote_none(name, out, again):
    write_spec(
        out.parent,
        harden={"budget": 2, "candidates": [{"settings": MENDED}], "max_loss": 0},
        policy={"max_membership": 0.01},
    )
    assert (again()[0] in (3, 4), present(out)) == (True, ["harden.json", "report.html"])
    (out / name).write_text("mine")
    write_spec(out.parent)
    assert (again()[0], (out / name).read_text()) == (2, "mine")
    (out / name).unlink()
    assert (again()[0], present(out)) == (0, OURS)


@pytest.mark.parametrize("limit", [0.1, 1], ids=["hardened again", "unchanged"])
@pytest.mark.slow
def test_the_users_files_inside_the_audits_stay(limit, out, again):
    own = [
        out / name for name in ("after/signoff.txt", "before/signoff.txt", "search/notes.txt", "notes.txt")
    ]
    own += [out / "after/membership_answers/notes.txt", out / "before/checkpoints/notes.txt"]
    for file in own:
        file.write_text("signed")
    patients(1_200, 2).to_csv(out.parent / "holdout.csv", index=False)
    write_spec(out.parent, policy={"max_membership": limit})
    assert again()[0] == 0
    assert [file.read_text() for file in own] == ["signed"] * 6
    assert (out / "after/summary.json").exists() == (limit < 1)


@pytest.mark.parametrize("damage", LISTS)
def test_a_damaged_or_older_list_of_files_does_not_lock_it_out(damage, out, again):
    before = json.loads((out / "harden.json").read_text())
    LISTS[damage](out)
    assert (again()[0], present(out), json.loads((out / "harden.json").read_text())) == (0, OURS, before)


def test_a_copy_of_the_summary_makes_no_file_beside_it_ours(out, again):
    for name in ("before", "after", "search"):
        shutil.rmtree(out / name)
    (out / "written.json").unlink()
    model = (out / "model.joblib").read_bytes()
    assert (again()[0], (out / "model.joblib").read_bytes()) == (2, model)


@pytest.mark.slow
def test_changed_data_is_hardened_afresh(out, again):
    train, before = patients(800, 3), joblib.load(out / "model.joblib").predict_proba(HOLDOUT)
    train.to_csv(out.parent / "train.csv", index=False)
    joblib.dump(fitted(train, LEAKY), out.parent / "own.joblib")
    assert again()[0] == 0
    own = fitted(train, MENDED).predict_proba(HOLDOUT)
    assert (
        joblib.load(out / "model.joblib").predict_proba(HOLDOUT).tolist() == own.tolist() != before.tolist()
    )


@pytest.mark.parametrize("failure", ["a mistaken candidate", "a failed search"])
def test_no_stale_model_stays_when_hardening_changed_data_fails(failure, out, again, monkeypatch):
    def fail(*_):
        raise RunError("The cluster is down.")

    patients(1_200, 2).to_csv(out.parent / "holdout.csv", index=False)
    if failure == "a failed search":
        monkeypatch.setattr(run, "find_shortlist", fail)
    else:
        write_spec(out.parent, harden={"candidates": [{"settings": {"n_neighbor": 1}}]})
    assert again()[0] == (1 if failure == "a failed search" else 2)
    assert (present(out), (out / "after").exists()) == ([], False)


def test_an_accepted_breach_is_told_as_an_audit_tells_it(out, again):
    risk = {"limit": "max_membership", "reason": "Staff only", "by": "DPO", "until": "2999-01-01"}
    write_spec(out.parent, policy={"max_membership": 0.1, "accepted": [risk]})
    status, shown, _ = again()
    decision = decide(attrisk.load(out / "before").summary)
    assert (status, decision.headline) == (0, "This model may ship until 2999-01-01, as an accepted risk.")
    for text in (shown, (out / "report.html").read_text()):
        said = " ".join(text.split())
        assert all(words in said for words in (decision.headline, *decision.grounds))
        assert ("DPO accepts that until 2999-01-01" in said, "meets the policy as it is" in said) == (
            True,
            False,
        )
