"""`attrisk reproduce` on the papers' own data."""

import shutil

import pytest

from attrisk.core.locations import Location
from attrisk.core.progress import Progress
from attrisk.runtime.executor import Execution
from attrisk.workflows.reproduce.experiments import EXPERIMENTS, reproduce
from tests.support import data_path, run_command

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def comparisons(tmp_path_factory):
    out = Location.of(tmp_path_factory.mktemp("papers"))
    found = reproduce(data_path(), out, (), Execution("local"), Progress(quiet=True))
    return dict(zip(EXPERIMENTS, found, strict=True))


@pytest.mark.parametrize(
    ("experiment", "name", "tolerance"),
    [
        ("adult", "records, Female", 0),
        ("adult", "mlp, lomia accuracy, Female", 0.015),
        ("adult", "mlp, lomia accuracy, Male", 0.015),
        ("adult", "mlp, lomia accuracy, Black", 0.015),
        ("adult", "mlp, target accuracy, Male", 0.025),
        ("adult", "mlp, csmia false-positive rate", 0.025),
        ("adult", "tree, fjrmia false-positive rate", 0.015),
        ("adult-partial", "tree, the label's importance in lomia's ensemble", 0.08),
        ("gss", "records that answered yes", 0),
        ("gss", "tree, fjrmia false-positive rate", 0.03),
        ("steak", "records that drink alcohol", 0),
        ("steak", "alcohol, fjrmia false-positive rate", 0.12),
        ("proxies", "records", 0),
        ("proxies", "pairs shared with the paper", 3),
        ("proxies", "neighbours shared with the paper", 0),
        ("proxies", "accuracy for class, from its neighbours", 0.02),
    ],
)
def test_our_figure_is_near_the_papers(comparisons, experiment, name, tolerance):
    (figure,) = (figure for figure in comparisons[experiment].figures if figure.name == name)
    paper = float(figure.paper.removeprefix("about ").replace(",", ""))
    assert figure.ours == pytest.approx(paper, abs=tolerance)


@pytest.mark.parametrize(("attack", "ours"), [("posterior", [0.974, 0.952]), ("imputation", [0.97, 0.97])])
def test_an_attacker_who_picks_a_tenth_of_adult_beats_the_published_figure(comparisons, attack, ours):
    found = [
        one.ours for one in comparisons["adult"].figures if f"{attack} accuracy on its surest" in one.name
    ]
    assert found == pytest.approx(ours, abs=0.03)
    assert min(found) > 0.867


def test_nine_unknown_columns_are_answered_exactly_and_cost_lomia_nothing(comparisons):
    full, *_, (unknown, added, csmia, lomia, queries, answers) = comparisons["adult-partial"].listings[0].rows
    assert (unknown, added, answers) == (9, "capitalloss", "exact")
    assert float(queries) > 5e18
    assert csmia == pytest.approx(0.44, abs=0.02)
    assert lomia == pytest.approx(full[3], abs=0.02)


def test_every_table_has_rows_and_is_printed(comparisons):
    for comparison in comparisons.values():
        assert all(listing.rows and listing.title in str(comparison) for listing in comparison.listings)
        assert all(figure.ours is not None for figure in comparison.figures)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """The command, in a folder whose `data` holds the steak survey alone."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    shutil.copyfile(data_path("attack-paper/fte_full.csv"), tmp_path / "data/fte_full.csv")

    def outcome(*arguments):
        return run_command(
            capsys, "reproduce", "--data", "data", "--out", "out", "--executor", "local", *arguments
        )

    return outcome


def test_it_runs_what_it_has_data_for_and_resumes(run, tmp_path):
    status, first, said = run()
    assert status == 0
    assert "Steak survey" in first
    assert "Skipping gss: there is no GSS_15235.csv" in said
    assert "Training" in said
    assert run("--only", "steak")[:2] == (0, first)
    assert "Attacking" not in run()[2]

    (tmp_path / "out/steak/summary.json").unlink()
    _, mended, said = run()
    assert mended == first
    assert "Attacking" in said
    assert "Training" not in said

    table = tmp_path / "data/fte_full.csv"
    table.write_text(table.read_text().replace("Yes", "No", 1))
    status, _, said = run()
    assert status == 2
    assert "made from another fte_full.csv" in said


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--only", "stake"], "Did you mean 'steak'"),
        (["--only", "steak,gss"], "no GSS_15235.csv in data"),
        (["--data", "nowhere"], "no Adult_35222.csv in nowhere"),
        (["--out", "data"], "holds other files"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(run, tmp_path, arguments, message):
    status, _, said = run(*arguments)
    assert status == 2
    assert message in said
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["data", "fte_full.csv"]


def test_a_download_that_was_cut_short_is_refused(run, tmp_path):
    table = tmp_path / "data/fte_full.csv"
    table.write_bytes(table.read_bytes()[:9_000])
    status, _, said = run()
    assert status == 2
    assert "331 records" in said
