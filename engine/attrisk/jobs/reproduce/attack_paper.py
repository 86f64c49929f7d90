"""The figures of Mehnaz et al. (USENIX Security 2022), each beside the same figure from our run."""

from typing import Any

import pandas as pd

from attrisk import limits
from attrisk.jobs.reproduce.comparison import Comparison, Figure, Listing
from attrisk.jobs.result import Result
from attrisk.scoring.findings import Finding

_RATES = ("precision", "recall", "accuracy", "f1", "fpr", "g_mean", "mcc")
_ATTACKS = ("fjrmia", "csmia", "lomia")


def adult(run: Result) -> Comparison:
    def mlp(group_by: str, group: str) -> Any:
        return _one(run, model="mlp", attack="lomia", group_by=group_by, group=group)

    female, male, black = mlp("sex", "Female"), mlp("sex", "Male"), mlp("race", "Black")
    races = _rows(run, model="mlp", attack="lomia", group_by="race", group=None)
    figures = [
        Figure("records, Female", "11,486", int(female.n)),
        Figure("records, Male", "23,736", int(male.n)),
        Figure("mlp, lomia accuracy, Female", "0.859", female.accuracy),
        Figure("mlp, lomia accuracy, Male", "0.624", male.accuracy),
        Figure("mlp, lomia accuracy, Black", "0.782", black.accuracy),
        Figure("mlp, race with the highest lomia accuracy", "Black", races.group[races.accuracy.idxmax()]),
        Figure("mlp, rightly labelled Case 1, Female", "2,593", int(female.case_1_right)),
        Figure("mlp, rightly labelled Case 1, Male", "4,837", int(male.case_1_right)),
        Figure("mlp, target accuracy, Female", "0.924", female.target_accuracy),
        Figure("mlp, target accuracy, Male", "0.814", male.target_accuracy),
    ]
    for model in ("tree", "mlp"):
        for attack, paper in (("fjrmia", "about 0.03"), ("csmia", "about 0.06"), ("lomia", "about 0.06")):
            rate = _one(run, model=model, attack=attack).fpr
            figures.append(Figure(f"{model}, {attack} false-positive rate", paper, rate))
    by_label = _rows(run, model="tree", attack=_ATTACKS, group_by="income", group=None)
    return Comparison(
        "Adult: marital status",
        figures,
        [
            _overall(run),
            _attack_sets(run),
            _listing("By label, on the tree", by_label, "attack", "group", "n", *_RATES),
            _subgroups(run, "mlp", "sex", "race", "occupation"),
        ],
    )


def adult_partial(run: Result) -> Comparison:
    (finding,) = run.findings
    rows: list[tuple[float | str | None, ...]] = []
    mcc: dict[str, list[float]] = {"csmia": [], "lomia": []}
    hidden: set[str] = set()
    for scenario in finding.scenarios:
        for attack, scores in mcc.items():
            scores.append(_one(run, attack=attack, unknown="+".join(sorted(scenario.unknown))).mcc)
        added, hidden = ", ".join(set(scenario.unknown) - hidden), set(scenario.unknown)
        queries = f"{scenario.querying.logical:.1e}" if scenario.querying else None
        answers = "exact" if scenario.exact else "sampled"
        rows.append((len(hidden), added, mcc["csmia"][-1], mcc["lomia"][-1], queries, answers))
    attack_set = finding.scenarios[0].attack_set
    importance = attack_set.importances.get("income") if attack_set else None
    return Comparison(
        "Adult: marital status, under partial knowledge",
        [
            Figure(
                "tree, lomia MCC lost with nine columns unknown", "none", mcc["lomia"][0] - mcc["lomia"][-1]
            ),
            Figure("tree, the label's importance in lomia's ensemble", "0.904", importance),
        ],
        [Listing("MCC as columns become unknown", ("unknown", "adding", *mcc, "queries", "answers"), rows)],
    )


def gss(run: Result) -> Comparison:
    figures = [
        Figure("records that answered yes", "3,017", _holders(run.findings[0])),
        Figure("tree, fjrmia false-positive rate", "0.042", _one(run, model="tree", attack="fjrmia").fpr),
    ]
    listings = [_overall(run), _attack_sets(run), _subgroups(run, "tree", "relig")]
    return Comparison("GSS: having watched an X-rated film", figures, listings)


def steak(run: Result) -> Comparison:
    alcohol, age = run.findings
    figures = [
        Figure("records that drink alcohol", "266", _holders(alcohol)),
        Figure(
            "alcohol, fjrmia false-positive rate", "1.00", _one(run, sensitive="alcohol", attack="fjrmia").fpr
        ),
    ]
    confusions: list[tuple[float | str | None, ...]] = [
        (result.attack, value, *(counts or [None] * len(age.values)))
        for result in age.scenarios[0].attacks
        if result.attack in _ATTACKS and result.train
        for value, counts in zip(age.values, result.train.confusion, strict=True)
    ]
    together = _rows(run, attack=_ATTACKS, unknown=("age", "alcohol"))
    both: list[tuple[float | str | None, ...]] = [
        (one.attack, one.share.value, one.majority) for one in run.summary.all_right if one.attack in _ATTACKS
    ]
    return Comparison(
        "Steak survey: alcohol and age",
        figures,
        [
            _listing("Each with the other known", _rows(run), "sensitive", "attack", *_RATES),
            Listing("Guesses of the age group", ("attack", "true", *age.values), confusions),
            _listing("Each with the other unknown", together, "sensitive", "attack", *_RATES),
            Listing("Both right at once", ("attack", "share", "commonest pair"), both),
        ],
    )


def _rows(run: Result, **chosen: str | tuple[str, ...] | None) -> pd.DataFrame:
    """Of the metrics; by default for all training records, under full knowledge. None allows any value."""
    rows = run.metrics
    for column, wanted in ({"unknown": "", "split": "train", "group_by": "", "group": ""} | chosen).items():
        if wanted is not None:
            rows = rows[rows[column].isin([wanted] if isinstance(wanted, str) else wanted)]
    return rows


def _one(run: Result, **chosen: str) -> Any:
    (row,) = _rows(run, **chosen).itertuples()
    return row


def _listing(title: str, rows: pd.DataFrame, *columns: str) -> Listing:
    return Listing(title, columns, list(rows[list(columns)].itertuples(index=False, name=None)))


def _overall(run: Result) -> Listing:
    keys = ["model", "attack"]
    holdout = _rows(run, split="holdout")[[*keys, "mcc"]].rename(columns={"mcc": "holdout mcc"})
    return _listing(
        "Attacks on the training split", _rows(run).merge(holdout, on=keys), *keys, *_RATES, "holdout mcc"
    )


def _attack_sets(run: Result) -> Listing:
    return Listing(
        "Targets, and lomia's attack sets",
        ("model", "accuracy", "on the holdout", "Case 1", "rightly labelled"),
        [
            (one.model, *one.target_accuracy.values(), one.scenarios[0].case_1, one.scenarios[0].case_1_right)
            for one in run.findings
        ],
    )


def _subgroups(run: Result, model: str, *columns: str) -> Listing:
    rows = _rows(run, model=model, attack="lomia", group_by=columns, group=None)
    shown = ("group_by", "group", "n", "accuracy", "mcc", "target_accuracy")
    return _listing(f"lomia by subgroup, on the {model}", rows[rows.n >= limits.SMALLEST_GROUP], *shown)


def _holders(finding: Finding) -> int:
    return sum(value.n for value in finding.scenarios[0].values if value.value == finding.positive)
