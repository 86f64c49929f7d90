"""The second paper's search for potentially private columns in Adult, beside ours."""

from collections.abc import Iterable

from attrisk.jobs.reproduce.comparison import Comparison, Figure, Listing
from attrisk.proxies.model import Proxies
from attrisk.spec.data import ReadOptions
from attrisk.spec.proxies import ProxySpec

FILES = ("adult.data", "adult.test")
READ = ReadOptions(
    columns=(
        *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation"),
        *("relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week", "native-country"),
        "class",
    )
)
PRIVATE = ("workclass", "marital-status", "occupation", "race")
OPTIONS = ProxySpec(exclude=("fnlwgt", "education-num", "hours-per-week"))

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


def compare(found: Proxies) -> Comparison:
    theirs = {frozenset((column, other)) for column, others in _PAIRS.items() for other in others}
    ours = {frozenset(pair.columns) for pair in found.pairs}
    neighbours = {name for pair in theirs if "class" in pair for name in pair} - {"class"}
    check = found.checks.get("class")
    near = set(check.neighbours if check else ())
    figures = [
        Figure("records", "48,842", found.records),
        *(Figure(name, "potentially private", found.status.get(name)) for name in _FLAGGED),
        *(Figure(name, "left to judgement", found.status.get(name)) for name in _SET_ASIDE),
        Figure("relevant pairs", str(len(theirs)), len(ours)),
        Figure("pairs shared with the paper", str(len(theirs)), len(ours & theirs)),
        Figure("neighbours of class", str(len(neighbours)), len(near)),
        Figure("neighbours shared with the paper", str(len(neighbours)), len(near & neighbours)),
        Figure("accuracy for class, from its neighbours", "0.83", check.from_neighbours if check else None),
        Figure("accuracy for class, from all columns", "0.85", check.from_all if check else None),
    ]

    def rows(pairs: Iterable[frozenset[str]], finder: str) -> list[tuple[float | str | None, ...]]:
        return [
            (f"{one} and {other}", finder, min(found.distance[one][other], found.distance[other][one]))
            for one, other in sorted(map(sorted, pairs))
            if {one, other} <= found.distance.keys()
        ]

    differing = rows(theirs - ours, "the paper") + rows(ours - theirs, "attrisk")
    listing = Listing("Pairs that differ", ("pair", "found only by", "our distance"), differing)
    return Comparison("Adult: potentially private columns", figures, [listing])
