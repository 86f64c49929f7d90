"""Evidence drawn at random: verdicts, checks, remedies and the decision never contradict each other."""

import re
import string
from collections import Counter
from datetime import date

import numpy as np
import pytest

from attrisk.formats.summary import Provenance, Strongest, Summary
from attrisk.policy.doubts import DOUBTS, doubt
from attrisk.policy.gate import LIMITS, Evidence, Figure, check_limits
from attrisk.policy.remedies import hardening_advice, remedy
from attrisk.policy.verdicts import decide, policy_result, rule
from attrisk.spec.policy import AcceptedRisk

TODAY = date(2027, 1, 1)
LEAK_OF = {"max_memorisation": "memorised", "max_membership": "identifiable"}
OVERALL = {"memorised": "max_memorisation", "identifiable": "max_membership", "inferable": "max_exposure"}
RAISED_BY_ANALYSES = [code for code in DOUBTS if not code.startswith("unlimited-")]


def facts_for(code):
    """Make up whatever a row's sentence and remedy name."""
    parts = string.Formatter().parse(DOUBTS[code].sentence + (DOUBTS[code].remedy or ""))
    facts = {}
    for _, name, form, _ in (part for part in parts if part[1]):
        is_list = "[" in name or form in ("listed", "quoted", "joined")
        facts[name.partition("[")[0]] = ["a", "b"] if is_list else 0.5 if form else f"some {name}"
    return facts


def drawn_figure(random, names):
    limit = random.choice([*names, None])
    leak = LEAK_OF.get(limit or random.choice(names), "inferable")
    if random.random() < 0.05:
        return Figure(leak, limit, "A few people are singled out.")
    value, (below, above) = random.choice([-0.2, 0, 0, 0, 0.03, 0.08, 0.4]), random.exponential(0.03, 2)
    low, high = value - below, value + above
    measured = Strongest(value=value, low=low, high=high, floor=low, ceiling=high, attack="any")
    return Figure(
        leak,
        limit,
        f"a figure is {measured}",
        measured,
        bar=0.05,
        clear=random.choice([0.1, np.inf]),
        explained=random.choice([0, 0, 0, 0.04]),
        must_be_bounded=random.random() < 0.8,
        is_two_sided=random.random() < 0.5,
    )


def drawn_evidence(random, model, sensitive):
    names = [name for name in LIMITS if name.endswith(("membership", "records")) == (sensitive is None)]
    codes = random.choice(RAISED_BY_ANALYSES, random.choice([0, 0, 1, 3]))
    return Evidence(
        "drawn",
        model,
        f"“{sensitive}”",
        [drawn_figure(random, names) for _ in range(random.integers(0, 7))],
        [doubt(code, against=random.choice([None, None, *names]), **facts_for(code)) for code in codes],
        {name: random.choice([0.02, 0.1, 0.3, 0.9]) for name in names if random.random() < 0.4},
        sensitive,
        records=5_000,
        mends=lambda *_: [remedy("regularise")],
    )


def drawn_audit(seed):
    random = np.random.default_rng(seed)
    about = [("m", "s"), ("m", None), ("n", "s")][: random.integers(1, 4)]
    evidence = [drawn_evidence(random, *one) for one in about]
    accepted = [
        AcceptedRisk(
            sensitive=one.sensitive,
            limit=name,
            reason="why",
            by="Ann",
            until=date(random.choice([2026, 2028]), 1, 1),
        )
        for one in evidence
        for name in one.limits
        if random.random() < 0.25
    ]
    rulings = [rule(one, check_limits(one, accepted, TODAY)) for one in evidence]
    nothing = dict.fromkeys(("findings", "warnings", "comparison", "all_right", "attackers"), ())
    counts = {"margin": 0.05, "logical_queries": 0, "physical_queries": 0}
    summary = Summary(
        name="drawn",
        rulings=rulings,
        policy=policy_result(rulings),
        provenance=Provenance(),
        **nothing,
        **counts,
    )
    return evidence, Summary.model_validate_json(summary.model_dump_json())


@pytest.fixture(scope="module")
def audits():
    return [drawn_audit(seed) for seed in range(3_000)]


@pytest.fixture(scope="module")
def rulings(audits):
    return [pair for evidence, summary in audits for pair in zip(evidence, summary.rulings, strict=True)]


def lowest(figure):
    return figure.measured.low - figure.explained if figure.measured else np.inf


def stands_against(raised, limit):
    return raised.limit == limit if raised.limit else limit in DOUBTS[raised.code].blocks


def unsigned(check):
    return check.acceptance.instead_of if check.acceptance else check.outcome


def test_the_draws_reach_every_verdict_and_outcome(rulings):
    verdicts = Counter(ruling.verdict for _, ruling in rulings)
    outcomes = Counter(check.outcome for _, ruling in rulings for check in ruling.checks)
    assert (len(verdicts), len(outcomes)) == (6, 4)
    assert min([*verdicts.values(), *outcomes.values()]) > 100


def test_a_limit_is_breached_or_met_only_as_its_figures_and_doubts_allow(rulings):
    for evidence, ruling in rulings:
        assert {check.limit: check.at_most for check in ruling.checks} == evidence.limits
        for check in ruling.checks:
            figures = [one for one in evidence.figures if one.limit == check.limit]
            bounded = [one for one in figures if one.measured and one.must_be_bounded]
            is_within = all(
                one.measured.high <= check.at_most
                and (not one.is_two_sided or one.measured.low >= -check.at_most)
                for one in bounded
            )
            is_above = any(lowest(one) > check.at_most for one in figures)
            codes = {one.code for one in evidence.doubts if stands_against(one, check.limit)}
            expected = (
                "breached" if is_above else "met" if bounded and is_within and not codes else "undecided"
            )
            assert unsigned(check) == expected
            assert set(check.doubts) == (codes if expected == "undecided" else set())
            assert (check.outcome == "accepted") == bool(check.acceptance and check.acceptance.until >= TODAY)
            if "either side" in check.reason:
                assert check.measured.low <= check.at_most <= check.measured.high


def test_no_leak_is_said_of_nothing_that_is_breached_in_doubt_or_unmeasured(rulings):
    for evidence, ruling in rulings:
        is_leak = any(lowest(one) > one.bar for one in evidence.figures)
        is_breached = any(unsigned(check) == "breached" for check in ruling.checks)
        assert (ruling.verdict in OVERALL) == (is_leak or is_breached)
        assert (ruling.lead == "No leak found.") == (ruling.verdict == "none-detected")
        if ruling.verdict == "none-detected":
            assert any(one.measured for one in evidence.figures)
            assert all(one.measured.high <= one.clear for one in evidence.figures)
            assert not any(DOUBTS[one.code].verdict for one in evidence.doubts)
        elif ruling.verdict != "not-assessed":
            assert ruling.reasons


def test_only_a_doubt_about_what_one_limit_needs_leaves_the_verdict_alone():
    assert {code for code, row in DOUBTS.items() if row.blocks and not row.verdict} == {"no-holdout"}


def test_the_remedies_follow_the_checks(rulings):
    for _, ruling in rulings:
        codes, outcomes = {step.code for step in ruling.remedies}, {check.outcome for check in ruling.checks}
        assert codes
        assert bool(codes & {"nothing", "audit-again"}) == (outcomes == {"met"})
        assert ("renew" in codes) == ("accepted" in outcomes and outcomes <= {"accepted", "met"})
        assert ("read-untested" in codes) == (not outcomes and ruling.verdict == "none-detected")
        if "breached" in outcomes or (not outcomes and ruling.verdict in OVERALL):
            assert ruling.remedies[0].code == "regularise"
        elif outcomes and "undecided" not in outcomes:
            assert not codes & {"regularise", "more-records"}


def test_a_ruling_names_one_number_of_more_records(rulings):
    counted = 0
    for _, ruling in rulings:
        told = " ".join([*ruling.reasons, *(step.sentence for step in ruling.remedies)])
        numbers = {int(one.replace(",", "")) for one in re.findall(r"bout ([\d,]+) more", told)}
        numbers |= {ruling.more_records, *(check.more_records for check in ruling.checks)} - {None}
        assert len(numbers) <= 1
        counted += len(numbers)
    assert counted > 100


def test_the_decision_is_the_gates_and_names_every_leak_that_no_limit_covers(audits):
    conditional = 0
    for evidence, summary in audits:
        decision, checks = decide(summary), [check for one in summary.rulings for check in one.checks]
        outcomes = {check.outcome for check in checks}
        status = 3 if "breached" in outcomes else 4 if "undecided" in outcomes else 0
        assert summary.exit_status == status
        assert ("Do not ship" in decision.headline) == bool(status)
        assert not hardening_advice(summary) or status
        if not checks:
            assert "may ship" not in decision.headline
        elif not status:
            assert ("accepted risk" in decision.headline) == ("accepted" in outcomes)
            assert ("Ann accepts" in " ".join(decision.grounds)) == ("accepted" in outcomes)
        failing = {one.model for one in checks if one.outcome in ("breached", "undecided")}
        for own, ruling in zip(evidence, summary.rulings, strict=True):
            if checks and ruling.model not in failing:
                free = [
                    one
                    for one in own.figures
                    if one.limit not in own.limits
                    and lowest(one) > max(one.bar, own.limits.get(OVERALL[one.leak], 0))
                ]
                named = [one for one in ruling.doubts if one.code.startswith("unlimited-")]
                assert len(named) == len({one.leak for one in free})
                assert all(any(one.sentence[:30] in told for told in decision.conditions) for one in named)
                conditional += bool(named)
    assert conditional > 50
