"""Set the figures that the two papers print beside the same figures from our runs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from attrisk.core import limits
from attrisk.core.text import plain_table
from attrisk.formats.proxies import Proxies
from attrisk.formats.summary import Finding
from attrisk.result import Result
from attrisk.spec.sections import ProxySpec, ReadOptions

_RATES = ("precision", "recall", "accuracy", "f1", "fpr", "g_mean", "mcc")
_ATTACKS = ("fjrmia", "csmia", "lomia")
_SUREST_TENTH = {"posterior": "0.867 (Kabir et al.)", "imputation": "-"}
_Row = tuple[float | str | None, ...]

PROXY_FILES = ("adult.data", "adult.test")
PROXY_READING = ReadOptions(
    columns=(
        *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation"),
        *("relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week", "native-country"),
        "class",
    )
)
PROXY_PRIVATE = ("workclass", "marital-status", "occupation", "race")
PROXY_OPTIONS = ProxySpec(exclude=("fnlwgt", "education-num", "hours-per-week"))

# The pairs within a distance of 5 in the paper's Table 3.
_PAIRS = {
    "workclass": ("occupation",),
    "education": ("occupation", "native-country", "class", "age"),
    "marital-status": ("relationship", "class", "age"),
    "occupation": ("sex",),
    "relationship": ("race", "sex", "class", "age"),
    "race": ("native-country",),
    "class": ("capital-gain", "capital-loss"),
}
_FLAGGED = ("relationship", "sex", "native-country", "class", "age")
_SET_ASIDE = ("education", "capital-gain", "capital-loss")


@dataclass(frozen=True)
class PaperFigure:
    """One figure, as a paper prints it and as we measure it."""

    name: str
    paper: str
    """As the paper prints it."""
    ours: float | str | None


@dataclass(frozen=True)
class Listing:
    """A further table of our own."""

    title: str
    heads: tuple[str, ...]
    rows: list[_Row]

    def __str__(self) -> str:
        return f"{self.title}\n{plain_table(self.heads, [list(map(_cell, row)) for row in self.rows])}"


@dataclass(frozen=True)
class PaperComparison:
    """What one experiment shows."""

    title: str
    figures: list[PaperFigure]
    listings: list[Listing]

    def __str__(self) -> str:
        rows = [(figure.name, figure.paper, figure.ours) for figure in self.figures]
        beside = Listing(f"{self.title}\n{'=' * len(self.title)}", ("figure", "paper", "attrisk"), list(rows))
        return "\n\n".join(map(str, [beside, *self.listings]))


def _cell(value: float | str | None) -> str:
    if isinstance(value, str):
        return value
    if value is None or math.isnan(value):
        return "-"
    return f"{value:z.3f}" if isinstance(value, float) else f"{value:,}"


def adult(run: Result) -> PaperComparison:
    """Compare with Mehnaz et al. (USENIX Security 2022) on Adult."""

    def mlp(group_by: str, group: str) -> Any:
        return _one(run, model="mlp", attack="lomia", group_by=group_by, group=group)

    female, male, black = mlp("sex", "Female"), mlp("sex", "Male"), mlp("race", "Black")
    races = _rows(run, model="mlp", attack="lomia", group_by="race", group=None)
    figures = [
        PaperFigure("records, Female", "11,486", int(female.n)),
        PaperFigure("records, Male", "23,736", int(male.n)),
        PaperFigure("mlp, lomia accuracy, Female", "0.859", female.accuracy),
        PaperFigure("mlp, lomia accuracy, Male", "0.624", male.accuracy),
        PaperFigure("mlp, lomia accuracy, Black", "0.782", black.accuracy),
        PaperFigure(
            "mlp, race with the highest lomia accuracy", "Black", races.group[races.accuracy.idxmax()]
        ),
        PaperFigure("mlp, rightly labelled Case 1, Female", "2,593", int(female.case_1_right)),
        PaperFigure("mlp, rightly labelled Case 1, Male", "4,837", int(male.case_1_right)),
        PaperFigure("mlp, target accuracy, Female", "0.924", female.target_accuracy),
        PaperFigure("mlp, target accuracy, Male", "0.814", male.target_accuracy),
    ]
    for model in ("tree", "mlp"):
        for attack, paper in (("fjrmia", "about 0.03"), ("csmia", "about 0.06"), ("lomia", "about 0.06")):
            rate = _one(run, model=model, attack=attack).fpr
            figures.append(PaperFigure(f"{model}, {attack} false-positive rate", paper, rate))
    figures += [
        PaperFigure(
            f"{finding.model}, {one.attack} accuracy on its surest tenth", theirs, dict(one.surest)[0.1]
        )
        for finding in run.findings
        for one in finding.scenarios[0].attacks
        if (theirs := _SUREST_TENTH.get(one.attack))
    ]
    by_label = _rows(run, model="tree", attack=_ATTACKS, group_by="income", group=None)
    return PaperComparison(
        "Adult: marital status",
        figures,
        [
            _overall(run),
            _attack_sets(run),
            _listing("By label, on the tree", by_label, "attack", "group", "n", *_RATES),
            _subgroups(run, "mlp", "sex", "race", "occupation"),
        ],
    )


def adult_partial(run: Result) -> PaperComparison:
    """Compare with Mehnaz et al. on Adult under partial knowledge."""
    (finding,) = run.findings
    rows: list[_Row] = []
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
    return PaperComparison(
        "Adult: marital status, under partial knowledge",
        [
            PaperFigure(
                "tree, lomia MCC lost with nine columns unknown", "none", mcc["lomia"][0] - mcc["lomia"][-1]
            ),
            PaperFigure("tree, the label's importance in lomia's ensemble", "0.904", importance),
        ],
        [Listing("MCC as columns become unknown", ("unknown", "adding", *mcc, "queries", "answers"), rows)],
    )


def gss(run: Result) -> PaperComparison:
    """Compare with Mehnaz et al. on the General Social Survey."""
    figures = [
        PaperFigure("records that answered yes", "3,017", _holders(run.findings[0])),
        PaperFigure(
            "tree, fjrmia false-positive rate", "0.042", _one(run, model="tree", attack="fjrmia").fpr
        ),
    ]
    listings = [_overall(run), _attack_sets(run), _subgroups(run, "tree", "relig")]
    return PaperComparison("GSS: having watched an X-rated film", figures, listings)


def steak(run: Result) -> PaperComparison:
    """Compare with Mehnaz et al. on the steak survey."""
    alcohol, age = run.findings
    figures = [
        PaperFigure("records that drink alcohol", "266", _holders(alcohol)),
        PaperFigure(
            "alcohol, fjrmia false-positive rate", "1.00", _one(run, sensitive="alcohol", attack="fjrmia").fpr
        ),
    ]
    confusions: list[_Row] = [
        (result.attack, value, *(counts or [None] * len(age.values)))
        for result in age.scenarios[0].attacks
        if result.attack in _ATTACKS and result.train
        for value, counts in zip(age.values, result.train.confusion, strict=True)
    ]
    together = _rows(run, attack=_ATTACKS, unknown=("age", "alcohol"))
    both: list[_Row] = [
        (one.attack, one.share.value, one.majority) for one in run.summary.all_right if one.attack in _ATTACKS
    ]
    return PaperComparison(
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
    """Select metrics, by default of all training records under full knowledge. None allows any value."""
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


def proxy_search(found: Proxies) -> PaperComparison:
    """Compare with the second paper's search for potentially private columns in Adult."""
    theirs = {frozenset((column, other)) for column, others in _PAIRS.items() for other in others}
    ours = {frozenset(pair.columns) for pair in found.pairs}
    neighbours = {name for pair in theirs if "class" in pair for name in pair} - {"class"}
    check = found.checks.get("class")
    near = set(check.neighbours if check else ())
    figures = [
        PaperFigure("records", "48,842", found.records),
        *(PaperFigure(name, "potentially private", found.status.get(name)) for name in _FLAGGED),
        *(PaperFigure(name, "left to judgement", found.status.get(name)) for name in _SET_ASIDE),
        PaperFigure("relevant pairs", str(len(theirs)), len(ours)),
        PaperFigure("pairs shared with the paper", str(len(theirs)), len(ours & theirs)),
        PaperFigure("neighbours of class", str(len(neighbours)), len(near)),
        PaperFigure("neighbours shared with the paper", str(len(neighbours)), len(near & neighbours)),
        PaperFigure(
            "accuracy for class, from its neighbours", "0.83", check.from_neighbours if check else None
        ),
        PaperFigure("accuracy for class, from all columns", "0.85", check.from_all if check else None),
    ]

    def rows(pairs: Iterable[frozenset[str]], finder: str) -> list[_Row]:
        return [
            (f"{one} and {other}", finder, min(found.distance[one][other], found.distance[other][one]))
            for one, other in sorted(map(sorted, pairs))
            if {one, other} <= found.distance.keys()
        ]

    differing = rows(theirs - ours, "the paper") + rows(ours - theirs, "attrisk")
    listing = Listing("Pairs that differ", ("pair", "found only by", "our distance"), differing)
    return PaperComparison("Adult: potentially private columns", figures, [listing])
