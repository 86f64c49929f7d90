"""Skips, failures, retention and the history's guards."""

import errno
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from attrisk.core.errors import InputError
from attrisk.core.locations import Location
from attrisk.formats import history
from attrisk.formats.summary import METHOD
from attrisk.report.scans_page import scan_lines
from attrisk.spec.policy import AcceptedRisk
from attrisk.store import folder as locking
from attrisk.store.folder import locked
from attrisk.store.history import AuditHistory
from tests.support import ROOT, status_of
from tests.workflows.scan.support import scanner_of, summary_of, write_spec


@pytest.fixture
def scanner(tmp_path):
    return scanner_of(tmp_path / "history", prometheus=Location.of(tmp_path / "attrisk.prom"))


def scan(scanner, *specs):
    found = scanner.scan(specs)
    assert not found.problems
    return [scan_log.scans[-1].outcome for scan_log in found.scan_logs], found.exit_status


def metrics(scanner):
    families = text_string_to_metric_families(scanner.prometheus.read_bytes().decode())
    samples = (sample for family in families for sample in family.samples)
    return {(each.name, *(each.labels[key] for key in sorted(each.labels))): each.value for each in samples}


def page(scanner):
    return (scanner.history.location / "index.html").read_bytes().decode()


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.mark.parametrize(("limit", "status"), [(0.9, 0), (0.1, 3), (0.32, 4)])
def test_a_skip_keeps_the_gate_also_after_a_failure(scanner, tmp_path, limit, status):
    policy = {"max_exposure": limit}
    spec = write_spec(tmp_path, 0.3, policy=policy)
    assert scan(scanner, spec) == (["baseline"], status)
    assert scan(scanner, spec) == (["skipped"], status)
    assert scan(scanner, write_spec(tmp_path, "down", policy=policy)) == (["failed"], 1)
    assert scan(scanner, write_spec(tmp_path, 0.3, policy=policy)) == (["skipped"], status)
    assert len(scanner.audit.found) == 2


def test_a_change_of_table_spec_or_model_is_audited(scanner, tmp_path):
    spec = write_spec(tmp_path, 0.3)
    scan(scanner, spec)
    (tmp_path / "train.csv").write_text("secret,label\na,c\n")
    assert scan(scanner, spec) == (["audited"], 0)
    assert scan(scanner, write_spec(tmp_path, 0.3, policy={"max_exposure": 0.1})) == (["audited"], 3)
    assert scan(scanner, write_spec(tmp_path, 0.2)) == (["audited"], 0)


def test_a_rise_is_found_across_a_failure_and_is_the_next_baseline(scanner, tmp_path):
    scan(scanner, write_spec(tmp_path, 0.2))
    scan(scanner, write_spec(tmp_path, "down"))
    assert scan(scanner, write_spec(tmp_path, 0.5)) == (["audited"], 3)
    assert scan(scanner, write_spec(tmp_path, 0.5)) == (["skipped"], 0)
    assert metrics(scanner)["attrisk_rises", "audit"] > 0


def test_small_rises_that_add_up_alert_until_somebody_accepts_them(scanner, tmp_path):
    def last(skill, scanner=scanner):
        return scanner.scan([write_spec(tmp_path, skill)]).scan_logs[0].scans[-1]

    scans = [last(skill) for skill in (0.2, 0.23, 0.26, 0.29, 0.32, 0.35, 0.351)]
    assert [one.exit_status for one in (*scans[:2], *scans[-2:])] == [0, 0, 3, 3]
    assert {rise.accepted_run for one in scans for rise in one.rises} == {1}
    assert "accepted" in " ".join(scan_lines("audit", scans[-1]))
    assert last(0.352, replace(scanner, accepts=True)).exit_status == 0
    assert last(0.36).exit_status == 0
    assert last(0.6, replace(scanner, accepts=True)).exit_status == 3  # nobody has seen this run yet


def test_accepting_takes_no_new_audit(scanner, tmp_path):
    for skill in (0.2, 0.5):
        spec = write_spec(tmp_path, skill)
        scan(scanner, spec)
    assert status_of("scan", spec, "--history", scanner.history.location, "--accept") == 0
    assert scanner.history.audit_history("audit").read().scans[-1].outcome == "skipped"
    assert scan(scanner, write_spec(tmp_path, 0.501)) == (["audited"], 0)


def test_a_fall_does_not_hide_a_later_rise_below_the_accepted_run(scanner, tmp_path):
    assert [scan(scanner, write_spec(tmp_path, skill))[1] for skill in (0.6, 0.2, 0.5)] == [0, 0, 3]


def test_an_endpoint_is_always_audited_and_from_the_start(scanner, tmp_path):
    served = {"tree": "http://127.0.0.1:9/invocations"}
    outcomes = [
        scan(scanner, write_spec(tmp_path, skill, models=served))[0] for skill in (0.3, 0.3, "down", 0.3)
    ]
    assert outcomes == [["baseline"], ["audited"], ["failed"], ["audited"]]
    assert scanner.audit.found == [[]] * 4


def test_a_stopped_run_is_resumed_only_with_the_same_inputs(scanner, tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    scanner.audit.midway = interrupt
    for skill in (0.2, 0.2, 0.3):
        with pytest.raises(KeyboardInterrupt):
            scanner.scan([write_spec(tmp_path, skill)])
    scanner.audit.midway = lambda: None
    assert scan(scanner, write_spec(tmp_path, 0.3)) == (["baseline"], 0)
    assert scanner.audit.found == [[], ["queries"], [], ["queries"]]


def test_inputs_that_changed_during_an_audit_are_not_taken_as_audited(scanner, tmp_path):
    scanner.audit.midway = lambda: write_spec(tmp_path, 0.2)
    scan(scanner, write_spec(tmp_path, 0.5))
    scanner.audit.midway = lambda: None
    assert scan(scanner, write_spec(tmp_path, 0.5)) == (["audited"], 3)


def test_one_failure_does_not_stop_the_rest(scanner, tmp_path):
    (tmp_path / "garbled.yaml").write_text("data: [")
    specs = [
        str(tmp_path / "absent.yaml"),
        str(tmp_path / "garbled.yaml"),
        write_spec(tmp_path, "down", "down"),
        write_spec(tmp_path, "Wilhelmina", "crashes"),
        write_spec(tmp_path, 0.3, "fine"),
        write_spec(tmp_path / "other", 0.5, "fine"),
    ]
    assert scan(scanner, *specs, specs[4]) == (["failed"] * 4 + ["baseline", "failed"], 2)
    assert "are both named" in page(scanner)
    assert "Wilhelmina" not in page(scanner)
    breached = write_spec(tmp_path, 0.3, "gated", policy={"max_exposure": 0.1})
    assert scan(scanner, specs[0], breached) == (["failed", "baseline"], 3)


def test_a_spec_that_breaks_keeps_its_audit_and_one_that_is_mended_leaves_no_trace(scanner, tmp_path):
    spec = write_spec(tmp_path, 0.3, name="loans", typo=1)
    scan(scanner, spec)
    scan(scanner, write_spec(tmp_path, 0.3, name="loans"))
    assert "failed" not in page(scanner)
    scan(scanner, write_spec(tmp_path, 0.3, name="loans", typo=1))
    (audit_history,) = scanner.history.audits()
    assert [each.outcome for each in audit_history.read().scans] == ["baseline", "failed"]


def test_retention_removes_old_runs_and_keeps_their_figures(tmp_path):
    scanner = scanner_of(tmp_path / "history", keep=2)
    for seed in range(4):
        spec = write_spec(tmp_path, 0.3, seed=seed)
        scan(scanner, spec)
    for _ in range(3):
        scan(scanner, spec)
    audit_history = scanner.history.audit_history("audit")
    assert audit_history.location.names() == ["run-000003", "run-000004", "scans.json"]
    assert [(each.number, each.run) for each in audit_history.read().scans] == [
        (1, 1),
        (2, 2),
        (3, 3),
        (4, 4),
        (7, 4),
    ]
    assert 'href="audits/audit/run-000004/report.html"' in page(scanner)
    assert "run-000002" not in page(scanner)


def test_a_history_in_object_storage(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(locking, "SETTLE_SECONDS", 0)
    scanner = scanner_of((bucket / "history").uri, keep=1, prometheus=bucket / "attrisk.prom")
    found = [scan(scanner, write_spec(tmp_path, skill)) for skill in (0.2, 0.2, 0.5)]
    assert found == [(["baseline"], 0), (["skipped"], 0), (["audited"], 3)]
    assert scanner.history.audit_history("audit").runs() == [2]
    assert 'href="audits/audit/run-000002/report.html"' in page(scanner)
    assert metrics(scanner)["attrisk_scan_exit_status", "audit"] == 3


def test_a_long_ledger_forgets_old_scans_but_no_owed_alert(scanner, tmp_path, monkeypatch):
    monkeypatch.setattr(history, "MOST_SCANS", 2)
    (scan_log,) = scanner.scan([write_spec(tmp_path, "down")]).scan_logs
    for number in range(2, 7):
        alert = "pending" if number == 2 else None
        scan_log = scan_log.with_scan(
            scan_log.scans[-1].model_copy(update={"number": number, "alert": alert})
        )
    assert [each.number for each in scan_log.scans] == [2, 5, 6]


def test_a_run_folder_that_is_still_written_is_not_removed(scanner, tmp_path):
    with (
        locked(scanner.history.audit_history("audit").run(1)),
        pytest.raises(InputError, match="Another run"),
    ):
        scanner.history.audit_history("audit").discard(1)


def test_scans_do_not_overlap(scanner, tmp_path, capsys):
    spec = write_spec(tmp_path, 0.3)
    with scanner.history.claimed():
        assert status_of("scan", spec, "--history", scanner.history.location) == 2
    assert "Another run is using" in capsys.readouterr().err
    assert scan(scanner, spec) == (["baseline"], 0)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("index.html", "mine", "not a scan history"),
        ("history.json", '{"format_version": 1}', "not a scan history"),
        ("history.json", json.dumps({"kind": "attrisk scan history", "format_version": 2}), "Upgrade"),
    ],
)
def test_a_foreign_or_newer_folder_is_left_untouched(tmp_path, name, content, words):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=words):
        scanner_of(tmp_path).scan(["audit.yaml"])
    assert contents(tmp_path) == {tmp_path / name: content.encode()}


def test_a_damaged_ledger_fails_its_audit_instead_of_starting_afresh(scanner, tmp_path):
    specs = write_spec(tmp_path, 0.3), write_spec(tmp_path, 0.3, "other")
    scanner.scan(specs)
    folder = Path(scanner.history.audit_history("audit").location.path)
    (folder / "scans.json").write_text("{")
    before = contents(folder)
    found = scanner.scan(specs)
    assert [scan_log.scans[-1].outcome for scan_log in found.scan_logs] == ["failed", "skipped"]
    assert "damaged" in found.scan_logs[0].scans[-1].error
    assert found.exit_status == 2
    assert contents(folder) == before


def test_a_scan_that_cannot_be_stored_fails(scanner, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    spec = write_spec(tmp_path, 0.3)
    scanner.audit.midway = lambda: monkeypatch.setattr(AuditHistory, "write", full)
    found = scanner.scan([spec])
    assert found.exit_status == 1
    assert "No space left" in found.problems[0]


def test_any_name_stays_text_and_inside_the_history(scanner, tmp_path):
    names = ["../../x", "A", "a", '<script>"\\\n', "é" * 300]
    model = {"<b>$x$</b>": "0.skops"}
    for seed in (0, 1):
        specs = [
            write_spec(tmp_path, 0.3, str(at), name=name, models=model, seed=seed)
            for at, name in enumerate(names)
        ]
        scan(scanner, *specs)
    assert len(scanner.history.audits()) == 5
    assert "<svg" in page(scanner)
    assert "<script>" not in page(scanner)
    assert "<b>" not in page(scanner)
    assert all(metrics(scanner)["attrisk_scan_exit_status", name] == 0 for name in names)


def test_metrics_keep_a_breach_in_view_when_a_scan_fails(scanner, tmp_path):
    policy = {"max_exposure": 0.1}
    scan(scanner, write_spec(tmp_path, 0.3, policy=policy))
    scan(scanner, write_spec(tmp_path, "down", policy=policy))
    found = metrics(scanner)
    assert found["attrisk_scan_exit_status", "audit"] == 1
    assert [found["attrisk_policy", "audit", outcome] for outcome in ("breached", "met")] == [1, 0]
    assert found["attrisk_verdict", "audit", "tree", "secret", "inferable"] == 1
    low, high = (
        found["attrisk_mcc", "audit", bound, "exposure", "tree", "secret"] for bound in ("low", "high")
    )
    assert 0.2 < low < 0.3 < high < 0.45


def test_metrics_that_cannot_be_written_fail_the_scan_and_lose_nothing(tmp_path):
    scanner = scanner_of(tmp_path / "history", prometheus=Location.of(tmp_path / "no" / "such.prom"))
    found = scanner.scan([write_spec(tmp_path, 0.3)])
    assert found.exit_status == 1
    assert "such.prom" in found.problems[0]
    assert "baseline" in page(scanner)


def test_a_history_of_another_method_opens_and_goes_on_from_a_new_baseline(scanner, tmp_path):
    """The fixture is a promise: see make_history.py."""
    shutil.copytree(ROOT / "tests/formats/history-v1", scanner.history.location.path)
    before = scanner.history.audit_history("loans").read()
    assert [(each.outcome, each.exit_status, each.alert) for each in before.scans] == [
        ("baseline", 0, None),
        ("skipped", 0, None),
        ("audited", 3, "delivered"),
        ("failed", 2, "pending"),
    ]
    (finding,) = before.baseline.findings
    found = scanner.scan([write_spec(tmp_path, 0.99, name="loans", sensitive=finding.sensitive)])
    (after,) = found.scan_logs
    assert after.scans[:4] == before.scans
    assert (after.scans[4].run, after.scans[4].outcome, after.scans[4].rises) == (3, "baseline", ())
    assert (before.baseline.method, after.baseline.method, after.accepted.run) == (1, METHOD, 3)
    assert "1 alert" in found.problems[0]
    assert "<svg" in page(scanner)


def test_a_spec_that_imports_code_is_never_skipped(scanner, tmp_path):
    spec = write_spec(tmp_path, 0.3, imports="steps")
    (tmp_path / "steps.py").write_text("from settings import WIDTH")
    for width, outcome in ((1, "baseline"), (10, "audited")):
        (tmp_path / "settings.py").write_text(f"WIDTH = {width}")
        assert scan(scanner, spec) == ([outcome], 0)


def test_a_scan_audits_again_on_the_day_that_an_accepted_risk_lapses(tmp_path, monkeypatch):
    signed = {
        "sensitive": "secret",
        "limit": "max_exposure",
        "reason": "r",
        "by": "DPO",
        "until": "2999-01-01",
    }
    spec = write_spec(tmp_path, 0.6, policy={"max_exposure": 0.3, "accepted": [signed]})
    scanner = scanner_of(tmp_path / "history")
    assert [scanner.scan([spec]).exit_status for _ in range(2)] == [0, 0]
    summary_of.cache_clear()
    monkeypatch.setattr(AcceptedRisk, "holds_on", lambda risk, day: False)
    assert scanner.scan([spec]).exit_status == 3
    assert len(scanner.audit.found) == 2
