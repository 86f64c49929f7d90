"""Membership in the spec, the report, `diff`, scans, `init` and `submit`."""

import json
import re

import pytest
from sklearn.svm import SVC

from attrisk.core.errors import InputError
from attrisk.spec.audit import AuditSpec
from attrisk.spec.loading import load_spec, validate
from attrisk.workflows.diff import diff
from attrisk.workflows.fingerprint import fingerprint
from attrisk.workflows.submit import stage
from tests.analyses.membership.populations import Population, audit, fitted, write_files
from tests.support import run_command, status_of

BARE = {"data": {"train": "t.csv", "label": "y"}, "models": {"m": "m.skops"}}
SIGNED = {"reason": "r", "by": "b", "until": "2999-01-01"}


@pytest.mark.parametrize(
    ("keys", "references"),
    [
        ({"membership": True}, 16),
        ({"membership": {}}, 16),
        ({"membership": {"references": 32}}, 32),
        ({"policy": {"max_group_membership": 0.3}}, 16),
        ({"policy": {"max_membership": "0.05"}}, 16),
        ({"policy": {"max_membership": 0}, "membership": None}, 16),
        ({"membership": False, "sensitive": "s"}, None),
    ],
)
def test_the_ways_to_ask_for_it(keys, references):
    spec = validate(AuditSpec, BARE | keys, "audit.yaml")
    assert (spec.membership and spec.membership.references) == references


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"membership": False}, "no column to infer"),
        ({"membership": "yes"}, "membership: write true, false, or settings"),
        ({"membership": {"refrences": 4}}, "Did you mean 'references'"),
        ({"membership": False, "policy": {"max_membership": 0.05}}, "needs `membership`"),
        ({"policy": {"max_membership": None}}, "it has no value"),
        ({"policy": {"max_membership": 5}}, "less than or equal to 1"),
        ({"membership": True, "policy": {"max_memorisation": 0.1}}, "limits sensitive columns"),
        ({"sensitive": {"column": "s", "policy": {"max_membership": 0.1}}}, "unknown key"),
        (
            {"policy": {"accepted": {"limit": "max_membership", "sensitive": "s", **SIGNED}}},
            "about no column",
        ),
        ({"policy": {"accepted": {"limit": "max_exposure", **SIGNED}}}, "'sensitive' is missing"),
    ],
)
def test_a_spec_that_would_gate_nothing_or_mean_something_else_is_refused(keys, words):
    with pytest.raises(InputError, match=re.escape(words)):
        validate(AuditSpec, BARE | keys, "audit.yaml")


def test_every_report_tells_it_and_keeps_names_as_text_and_small_groups_out():
    population, hostile = Population(), "<b>*x*</b>"
    train, holdout = population.draw(900), population.draw(900)
    train, holdout = (part.assign(town=["Tiny"] * 19 + [hostile] * 881) for part in (train, holdout))
    result = audit({hostile: fitted("forest", train)}, train, holdout, subgroups=["town"])
    page, markdown, terminal = result.to_html(), result.to_markdown(), repr(result)
    for text in (page, markdown, terminal):
        assert "we advise against shipping" in text
        assert "min_samples_leaf" in text.replace("\\", "")
        assert "has thresholds that point to" in " ".join(text.split())
        assert f"{result.membership[0].tpr.value:.1%}" in text
        assert "MCC" not in text
    assert "membership attack&#39;s ROC curve" in page
    assert hostile not in page + markdown
    assert "Tiny" not in page + result.summary.model_dump_json()


def test_a_model_that_may_ship_is_still_named_for_what_no_limit_covers():
    population = Population()
    train, holdout = population.draw(900), population.draw(900)
    models = {"forest": fitted("forest", train), "svm": fitted(SVC(), train)}
    result = audit(
        models, train, holdout, sensitive="group", policy={"max_value_advantage": 1}, release="service"
    )
    assert result.exit_status == 0
    assert "no \\`max\\_membership\\`, although the members of “forest”" in result.to_markdown()
    assert "the file of “svm” must stay private" in result.to_markdown()
    assert f"holds {len(models['svm'].support_):,} training records" in result.to_html()


@pytest.mark.slow
def test_diff_and_scans_follow_the_share_of_members_found(tmp_path, capsys):
    history, statuses = tmp_path / "history", []
    for kind in ("linear", "linear", "forest"):
        spec = write_files(tmp_path, kind, 900, membership={"references": 4})
        statuses.append(
            status_of(
                "scan", spec, "--history", history, "--prometheus", tmp_path / "m.prom", "--executor", "local"
            )
        )
    assert statuses == [0, 0, 3]
    scans = json.loads((history / "audits/audit/scans.json").read_text())["scans"]
    assert [one["outcome"] for one in scans] == ["baseline", "skipped", "audited"]
    assert (scans[2]["rises"][0]["sensitive"], scans[2]["rises"][0]["figure"]) == (
        None,
        "the share of members found",
    )
    assert (
        'attrisk_membership_verdict{audit="audit",model="model",verdict="identifiable"} 1.0'
        in (tmp_path / "m.prom").read_text()
    )
    assert "Members found in model, by run" in (history / "index.html").read_text()
    before, after = (str(history / f"audits/audit/run-00000{run}") for run in (1, 2))
    assert diff(after, before).changes[0].direction == "fell"
    capsys.readouterr()
    assert re.search(
        r"\(membership\) +none-detected +identifiable", run_command(capsys, "diff", before, after)[1]
    )


def test_init_offers_the_limit_and_submit_uploads_the_trainer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path, "linear", 300)
    for options, has_hint in ((["--trust-pickle"], False), ([], True)):
        assert (
            status_of(
                "init",
                "train.csv",
                "--model",
                "model.joblib",
                "--holdout",
                "holdout.csv",
                "--force",
                *options,
            )
            == 0
        )
        text = (tmp_path / "audit.yaml").read_text()
        assert ("# trainer:" in text) == has_hint
    (tmp_path / "train.py").write_text("def fit(X, y, seed): ...")
    (tmp_path / "audit.yaml").write_text(
        text.replace("# max_membership:", "max_membership:").replace("# trainer:", "trainer:")
    )
    spec = load_spec("audit.yaml")
    assert (spec.membership.references, fingerprint(spec)) == (16, None)
    (staging := tmp_path / "job").mkdir()
    stage(spec, staging)
    uploaded = load_spec(staging / "audit.yaml")
    assert (uploaded.membership, (staging / "train.py").is_file()) == (spec.membership, True)
