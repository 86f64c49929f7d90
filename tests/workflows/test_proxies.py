"""`attrisk proxies`: its options, its output and its folder."""

import json
import stat

import pytest

from attrisk.formats.proxies import Proxies
from tests.analyses.proxies.support import chain
from tests.support import status_of


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chain(1_000).to_csv("people.csv", index=False)

    def proxies(*arguments, data="people.csv", private="secret"):
        return status_of("proxies", data, "--private", private, "--out", "out", *arguments)

    return proxies


def test_it_writes_both_files_to_a_private_folder_and_may_run_again(run, tmp_path, capsys):
    assert run() == 0
    assert "1 column is potentially private: near." in capsys.readouterr().out
    assert run("--json", "--override", "far=not-flagged: a=b: agreed", "--exclude", "other") == 0
    out = tmp_path / "out"
    assert sorted(path.name for path in out.iterdir()) == ["proxies.json", "report.html"]
    assert stat.S_IMODE(out.stat().st_mode) == 0o700
    stored = json.loads((out / "proxies.json").read_text())
    assert stored == json.loads(capsys.readouterr().out)
    assert stored["status"]["far"] == "not-flagged"
    assert stored["distance"]["secret"]["near"] == 0
    assert stored["left_out"] == {"other": "excluded"}
    assert Proxies.model_validate(stored).flagged == ("near",)
    assert "Overridden: a=b: agreed" in (out / "report.html").read_text()


def test_reading_options_and_a_name_with_a_comma(run, tmp_path):
    body = chain(1_000).to_csv(index=False, header=False, sep="|")
    (tmp_path / "raw.txt").write_bytes(f"Exported für you\n{body}".encode("cp1252"))
    options = ["--columns", '"ill, or not",b,c', "--columns", "d,e", "--skip-rows", "1", "--separator", "|"]
    assert run(*options, "--encoding", "cp1252", data="raw.txt", private='"ill, or not"') == 0
    found = Proxies.model_validate_json((tmp_path / "out/proxies.json").read_bytes())
    assert (found.records, found.private, found.flagged) == (1_000, ("ill, or not",), ("b",))


@pytest.mark.parametrize("name", ["thesis.txt", "report.html", "proxies.json", "manifest.json"])
def test_a_folder_with_other_files_is_refused_and_left_untouched(run, tmp_path, capsys, name):
    out = tmp_path / "out"
    out.mkdir(mode=0o750)
    (out / name).write_text("{}")
    assert run() == 2
    assert "holds other files" in capsys.readouterr().err
    assert [(path.name, path.read_text()) for path in out.iterdir()] == [(name, "{}")]
    assert stat.S_IMODE(out.stat().st_mode) == 0o750


@pytest.mark.parametrize(
    ("arguments", "data", "message"),
    [
        ([], "absent.csv", "absent.csv"),
        (["--override", "near=review"], "people.csv", "needs a reason"),
        (["--override", "near=fine:why"], "people.csv", "'not-flagged'"),
        (["--threshold", "12"], "people.csv", "threshold"),
    ],
)
def test_bad_input_gives_a_short_message_and_status_2(run, capsys, arguments, data, message):
    assert run(*arguments, data=data) == 2
    error = capsys.readouterr().err
    assert message in error
    assert len(error.splitlines()) <= 2
