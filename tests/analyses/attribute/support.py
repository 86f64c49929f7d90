"""Made-up guesses of known quality, as the evidence that scoring is given."""

import functools
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np

from attrisk.analyses.analysis import Output, Plan, ruled
from attrisk.analyses.attribute.advice import Advisor
from attrisk.analyses.attribute.analysis import _finding_warnings, compare_models
from attrisk.analyses.attribute.attacks import EXPOSURE as EVERY_EXPOSURE
from attrisk.analyses.attribute.attacks import applying
from attrisk.analyses.attribute.attacks.fitting import choose_guesses
from attrisk.analyses.attribute.counts import Counts, Cut, Measurements, Rerun
from attrisk.analyses.attribute.evidence import finding_evidence
from attrisk.analyses.attribute.findings import assess, metric_rows, metrics_table
from attrisk.analyses.attribute.outcomes import Codebook, Outcomes, expected_confusion
from attrisk.analyses.attribute.score import joint_accuracy
from attrisk.feed.preflight import Preflight
from attrisk.formats.summary import AttackSet, Feed, Giveaway, Provenance, Querying
from attrisk.pipeline.run import summarise
from attrisk.policy.doubts import sentences
from attrisk.spec.policy import PolicySpec

EXPOSURE = tuple(applying(EVERY_EXPOSURE, is_pinned=False))
ATTACKS = (*EXPOSURE, "imputation", "informed")
COLUMNS = {"sex": ("Female", "Male"), "town": ("Ayr", "Bath", "Cork"), "job": tuple("abcdefg")}
SHARES = {"sex": (0.5, 0.5), "town": (0.05, 0.45, 0.5), "job": (1 / 7,) * 7}


def codebook_of(values=2, subgroups=("sex", "town")):
    crossed = (tuple(subgroups),) if len(subgroups) == 2 else ()
    groupings = {name: COLUMNS[name] for name in subgroups}
    names = tuple(f"v{value}" for value in range(values))
    return Codebook(names, 1 if values == 2 else None, "income", ("low", "high"), groupings, crossed)


def outcomes_of(n, skill=0.0, *, prior=(0.5, 0.5), attacks=ATTACKS, seed=0):
    """Each attack knows a record's value with chance `skill`, and otherwise guesses from the prior.

    Its MCC is then `skill`. A negative skill knows a wrong value. `skill` may be a function of the columns
    (with "truth"), or a mapping by attack; a plain one leaves imputation and informed at chance.
    """
    random = np.random.default_rng(seed)
    values, rows = len(prior), np.arange(n)
    truth = random.choice(values, n, p=prior)
    groups = {name: random.choice(len(shares), n, p=shares) for name, shares in SHARES.items()}
    skills = skill if isinstance(skill, dict) else dict.fromkeys(EXPOSURE, skill)
    guesses = {}
    for attack in attacks:
        chance = skills.get(attack, 0.0)
        chance = chance({**groups, "truth": truth}) if callable(chance) else chance
        known = np.where(np.asarray(chance) < 0, (truth + 1) % values, truth)
        guess = np.where(random.random(n) < np.abs(chance), known, random.choice(values, n, p=prior))
        guesses[attack] = choose_guesses(
            np.eye(values)[guess] + random.random((n, values)), seed, "train", rows
        )
    cases = random.integers(1, 4, n).astype(np.int8)
    case_one = np.where(cases == 1, random.integers(0, values, n), -1)
    labels, right = random.integers(0, 2, n), random.random(n) < 0.8
    return Outcomes(rows, truth, labels, guesses, {}, groups, right, cases, case_one)


def evidence_of(train, holdout=None, *, codebook=None, unknown=(), model="tree", sensitive="secret", **more):
    codebook = codebook or codebook_of(next(iter(train.guesses.values())).decisions.shape[1])
    splits = {"train": train} if holdout is None else {"train": train, "holdout": holdout}
    counts = {
        split: Counts.of(outcomes, codebook, reacts=outcomes.cases is not None)
        for split, outcomes in splits.items()
    }
    cuts = [
        Cut(name, levels, tuple(one.groups[name] for one in splits.values()))
        for name, levels in COLUMNS.items()
    ]
    by_split = {
        cut.column: np.array([np.bincount(codes, minlength=len(cut.levels)) for codes in cut.codes])
        for cut in cuts
        if holdout is not None
    }
    measured = {"counts": counts, "sample": train, "cuts": cuts, "by_split": by_split}
    return Measurements(model, sensitive, unknown, codebook, **measured | more)


def planted(n, skill=0.0, *, holdout="same", codebook=None, seed=0, **options):
    """Measurements with a holdout of the same size, whose attacks have the skill `holdout`."""
    train = outcomes_of(n, skill, seed=2 * seed, **options)
    if holdout is not None:
        holdout = outcomes_of(n, skill if holdout == "same" else holdout, seed=2 * seed + 1, **options)
    return evidence_of(train, holdout, codebook=codebook)


def finding_of(*evidence, **policy):
    """Score one finding's scenarios, and give it its verdict."""
    return summary_of_evidence("audit", evidence, PolicySpec(**policy), Provenance()).findings[0]


@functools.cache
def example_summary():
    """Two models and two sensitive columns, with every part of a summary filled."""
    evidence = []
    for model, inside, outside in (("forest", 0.7, 0.3), ("tree", 0.3, 0.3)):
        for secret, other, prior in (
            ("marital", "health", (0.6, 0.4)),
            ("health", "marital", (0.5, 0.3, 0.2)),
        ):
            make = functools.partial(outcomes_of, 4_000, prior=prior)
            train = make(lambda columns, skill=inside: np.where(columns["job"] == 0, 0.9, skill))

            def rerun(skill, *attacks, make=make):
                again = make(dict.fromkeys(attacks, skill), attacks=attacks)
                return Rerun(
                    {name: expected_confusion(again.truth, one) for name, one in again.guesses.items()}
                )

            names = {"model": model, "sensitive": secret}
            evidence += [
                evidence_of(
                    train,
                    make(outside, seed=1),
                    querying=Querying(method="batched", exact=True, logical=16_000, physical=12_000),
                    left_out={"train": 25},
                    giveaways=(Giveaway(column="job", strength=0.8),),
                    attack_set=AttackSet(size=1_300, importances={"income": 0.7, "job": 0.2, "sex": 0.1}),
                    what_ifs={"labels only": rerun(0.2, "lomia"), "scores to 1 decimal": rerun(0.3, "csmia")},
                    sweep={
                        ("sex",): rerun(0.3, "lomia", "csmia"),
                        ("sex", "job"): rerun(0.2, "lomia", "csmia"),
                    },
                    curve={size: rerun(size / 5_000, "imputation") for size in (100, 500)},
                    **names,
                ),
                evidence_of(
                    make(inside / 2),
                    make(outside / 2, seed=1),
                    unknown=(other,),
                    querying=Querying(method="sampled", exact=False, logical=5 * 10**19, physical=10**6),
                    cuts=(),
                    **names,
                ),
            ]
    provenance = Provenance(seed=0, hashes={"data": "0" * 64}, versions={"numpy": np.__version__})
    return summary_of_evidence(
        "example", evidence, PolicySpec(max_exposure=0.5, max_memorisation=0.1), provenance
    )


def summary_of_evidence(name, evidence, policy, provenance, *, misfed=(), today=None):
    """Score each finding's evidence, and rule on it as an audit does. `misfed` are doubts about every feed.

    Samples under partial knowledge are also scored jointly.
    """
    keys = dict.fromkeys(one.key for one in evidence)
    scored = [assess([one for one in evidence if one.key == key], policy, provenance.seed) for key in keys]
    unruled, limits = [finding for finding, _ in scored], dict(policy.limits.items())
    alone = {}
    for one in evidence:
        if one.unknown and one.sample is not None:
            alone.setdefault(one.model, {})[one.sensitive] = one.sample
    all_right = [one for model, own in alone.items() if len(own) > 1 for one in joint_accuracy(model, own)]

    def stored(rulings):
        findings = [ruled(*pair) for pair in zip(unruled, rulings, strict=True)]
        warnings = [text for one in findings for text in _finding_warnings(one, policy.margin)]
        return {
            "findings": findings,
            "comparison": compare_models(findings),
            "all_right": all_right,
            "warnings": warnings,
        }

    found = [finding_evidence(Advisor(one, unruled, policy.margin), doubts, limits) for one, doubts in scored]
    output = Output(found, stored, queries=[one.querying for one in evidence if one.querying])
    return summary_of_output(name, output, policy, provenance, misfed=misfed, today=today)


def summary_of_output(name, output, policy, provenance, *, misfed=(), today=None):
    """Put one analysis's output through the pipeline's own last step."""
    checked = {
        one.model: Preflight(
            sentences(misfed),
            0,
            Feed(model=one.model, proof="none", records=0, description=""),
            tuple(misfed),
            (),
        )
        for one in output.evidence
    }
    plan = Plan(
        SimpleNamespace(spec=SimpleNamespace(name=name, policy=policy), warnings=(), proven=None), 1, checked
    )
    return summarise(plan, [output], (), provenance, today or datetime.now(UTC).date())


def metrics_of(evidence):
    return metrics_table(metric_rows(evidence))
