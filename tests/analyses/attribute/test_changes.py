"""Which changes count as rises."""

import re

import numpy as np
from scipy.stats import binomtest

from attrisk.formats.history import TrackedFigure, TrackedFinding
from attrisk.formats.summary import Provenance
from attrisk.report.terminal import diff_text
from attrisk.spec.policy import PolicySpec
from attrisk.workflows.diff import changes, compare, tracked_findings
from tests.analyses.attribute.support import planted, summary_of_evidence
from tests.workflows.scan.support import summary_of


def moved(before, after):
    return {(each.model, each.figure): each.direction for each in changes(before, after) if each.direction}


def reading(model, value, half=0.02, measure="exposure", verdict="inferable"):
    figures = (
        []
        if value is None
        else [TrackedFigure(measure=measure, value=value, low=value - half, high=value + half)]
    )
    return TrackedFinding(model=model, sensitive="secret", verdict=verdict, figures=figures)


def test_a_planted_rise_is_measured_and_a_fall_is_no_rise():
    low, high = summary_of(0.2), summary_of(0.5, seed=1)
    (exposure,) = [each for each in compare(low, high).changes if each.figure == "exposure"]
    assert exposure.direction == "rose"
    assert exposure.difference.low < 0.3 < exposure.difference.high
    assert set(moved(tracked_findings(high), tracked_findings(low)).values()) == {"fell"}


def test_new_samples_of_one_population_seldom_alert():
    samples = [tracked_findings(summary_of(0.3, n=500, seed=seed)) for seed in range(40)]
    alarms = sum("rose" in moved(*pair).values() for pair in zip(samples[::2], samples[1::2], strict=True))
    assert binomtest(alarms, 20, 0.05, alternative="greater").pvalue > 0.05


def test_a_small_subgroup_that_becomes_exposed_is_a_rise_although_the_whole_hides_it():
    def found(skill):
        return tracked_findings(
            summary_of_evidence("audit", [planted(3_000, skill)], PolicySpec(), Provenance())
        )

    rose = moved(found(0.3), found(lambda columns: np.where(columns["town"] == 0, 0.95, 0.3)))
    assert rose["tree", "exposure where town is Ayr"] == "rose"
    assert ("tree", "exposure") not in rose


def test_a_new_name_does_not_hide_a_rise():
    before = [reading("v1", 0.2), reading("forest", 0.8)]
    assert moved(before, [reading("v2", 0.5), reading("forest", 0.8)]) == {("v2", "exposure"): "rose"}
    assert moved(before, [reading("v2", 0.2), reading("forest", 0.8)]) == {}
    assert moved(before, [*before, reading("third", 0.5)]) == {("third", "exposure"): "fell"}
    assert moved(before, [*before, reading("third", 0.9)]) == {("third", "exposure"): "rose"}


def test_a_leak_that_was_not_assessed_before_is_a_rise():
    for before in ([reading("m", None, verdict="not-assessed")], []):
        assert moved(before, [reading("m", 0.4)]) == {("m", "exposure"): "rose"}
        assert moved(before, [reading("m", 0.01, verdict="none-detected")]) == {}


def test_changes_that_mean_nothing_are_not_rises():
    assert moved([reading("m", 0.300, 0.001)], [reading("m", 0.305, 0.001)]) == {}
    assert moved([reading("m", -0.2, measure="added")], [reading("m", 0.0, measure="added")]) == {}
    assert moved([reading("m", 0.3, 0.1)], [reading("m", 0.4, 0.1)]) == {}


def test_the_text_shows_what_came_and_went_and_cannot_steer_a_terminal():
    text = diff_text(compare(summary_of(0.2), summary_of(0.5, "new\x1b[2J", PolicySpec(max_exposure=0.3))))
    rows = [line.split()[:4] for line in text.splitlines()]
    assert ["tree", "secret", "inferable", "absent"] in rows
    assert re.search(r"unknown to \d\d\.\d% on the holdout", text)
    assert "(against tree)" in text
    assert "Policy: none before, breached after." in text
    assert "\x1b" not in text


def test_figures_of_two_methods_are_not_compared():
    before, after = summary_of(0.2).model_copy(update={"method": 1}), summary_of(0.5, seed=1)
    compared = compare(before, after)
    assert (compared.changes, compared.verdicts[0].after) == ((), "inferable")
    assert "measure differently" in diff_text(compared)
    assert "rises: none" not in diff_text(compared)
