"""What summary.json holds, and what it must not."""

import json
from dataclasses import replace

import numpy as np
import pytest

from attrisk.analyses.attribute.score import joint_accuracy
from attrisk.formats.summary import Provenance, Summary
from attrisk.spec.policy import PolicySpec
from tests.analyses.attribute.support import (
    codebook_of,
    evidence_of,
    example_summary,
    metrics_of,
    outcomes_of,
    planted,
    summary_of_evidence,
)


def summary_of(*evidence, **policy):
    return summary_of_evidence("test", evidence, PolicySpec(**policy), Provenance())


def sizes_in(part):
    """Every `n` anywhere in some JSON."""
    if isinstance(part, dict):
        yield from [part["n"]] if "n" in part else []
        part = list(part.values())
    for inner in part if isinstance(part, list) else []:
        yield from sizes_in(inner)


def test_a_summary_survives_json_and_a_later_versions_extra_fields():
    summary = example_summary()
    stored = json.loads(summary.model_dump_json())
    stored["findings"][0]["added_later"] = 1
    assert Summary.model_validate(stored) == summary


def test_what_ifs_sweeps_and_curves_are_estimated_and_sampled_results_marked():
    summary = example_summary()
    finding = summary.findings[0]
    planted_figures = [
        (finding.what_ifs[0].exposure, 0.2),
        (finding.sweep[-1].mcc, 0.2),
        (finding.imputation_curve[-1].mcc, 0.1),
    ]
    for figure, wanted in planted_figures:
        assert figure.low < figure.value == pytest.approx(wanted, abs=0.05)
    assert [scenario.exposure.exact for scenario in finding.scenarios] == [True, False]
    assert any("sampled" in warning for warning in summary.warnings)


def test_each_attacker_is_listed_with_what_it_is_granted(demo_run):
    capabilities = {attacker.attack: attacker.grants for attacker in demo_run.summary.attackers}
    assert any("true sensitive values" in grant for grant in capabilities["imputation"])
    assert not any("true sensitive values" in grant for grant in capabilities["csmia"])


def test_models_are_compared_by_holdout_accuracy_against_exposure():
    beaten = {one.model: one.beaten_by for one in example_summary().comparison if one.sensitive == "marital"}
    assert beaten == {"forest": ("tree",), "tree": ()}
    leaky = outcomes_of(3_000, 0.6)
    accurate = evidence_of(leaky, replace(leaky, right=leaky.rows >= 0), model="accurate")
    assert [one.beaten_by for one in summary_of(accurate, planted(3_000)).comparison] == [(), ()]


def test_all_right_at_once_pairs_records_by_row():
    first, second = outcomes_of(900, 0.5), outcomes_of(800, 0.5, seed=1)
    second = replace(second, rows=second.rows + 300)
    found = {one.attack: one for one in joint_accuracy("m", {"a": first, "b": second})}["csmia"]
    right = [outcomes.guesses["csmia"].values == outcomes.truth for outcomes in (first, second)]
    assert (found.n, found.share.value) == (600, pytest.approx((right[0][300:] & right[1][:600]).mean()))
    assert found.majority == np.bincount(2 * first.truth[300:] + second.truth[:600]).max() / 600


@pytest.mark.parametrize("prior", [(0.95, 0.05), (0.6, 0.35, 0.05)])
def test_nothing_is_said_about_fewer_than_20_records(prior):
    evidence = planted(250, 0.9, prior=prior)
    summary = summary_of(evidence, max_subgroup_exposure=0.5, max_value_advantage=0.5)
    text, scenario = summary.model_dump_json(), summary.findings[0].scenarios[0]
    assert 0 < metrics_of([evidence]).query("group == 'Ayr'").n.max() < 20
    assert "Ayr" not in text
    assert min(sizes_in(json.loads(text))) >= 20
    assert (scenario.small_groups, scenario.small_values) == ({"town": 1}, 1)
    assert all(result.train.confusion[-1] is None for result in scenario.attacks)


def test_a_tiny_table_shows_no_figure_at_all():
    summary = summary_of(planted(19, 1.0))
    assert not list(sizes_in(summary.model_dump(mode="json")))
    assert '"low"' not in summary.model_dump_json()


def test_a_shifted_holdout_is_warned_about():
    train, holdout = outcomes_of(4_000), outcomes_of(2_000, seed=1)
    assert not summary_of(evidence_of(train, holdout)).warnings
    moved = {**holdout.groups, "job": np.where(holdout.rows % 5 == 0, 0, holdout.groups["job"])}
    summary = summary_of(evidence_of(train, replace(holdout, groups=moved), codebook=codebook_of(2, ())))
    assert summary.findings[0].shifted == ("job",)
    assert "'job'" in summary.warnings[0]
    other = outcomes_of(2_000, prior=(0.3, 0.7), seed=1)
    assert summary_of(evidence_of(train, other)).findings[0].shifted == ("secret",)
