"""Whether verdicts and intervals keep their promises, over many generated populations.

Each population is a small joint distribution, so its true figures are exact sums. A model is trained on a
sample from it and audited through `attrisk.audit`. The seeds are the populations' numbers, from 0.
"""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import binom, norm
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import attrisk
from attrisk.analyses.attribute.attacks import EXPOSURE, applying
from benchmarks.support import Figure, at_least, at_most

POPULATIONS = 400
RECORDS = 5_000
BAYES_MCC = 0.2
LEVEL = 0.05
"""Of each one-sided binomial test."""

KINDS = ("independent", "through the label", "only together with x")
INPUTS = ["a", "b", "c", "s"]

EDGES = norm.ppf(np.arange(1, 16) / 16) * 1.2
AMOUNTS = (1_000 * np.exp(norm.ppf((np.arange(16) + 0.5) / 16))).round()
"""A regressor's label: a normal number is cut at the edges, and each piece is one of these skewed amounts."""


def cells_of(labels: int) -> pd.DataFrame:
    return pd.DataFrame(np.indices((2, 3, 3, labels, 2)).reshape(5, -1).T, columns=list("abcys"))


@dataclass(frozen=True)
class Population:
    shares: np.ndarray
    """Of ((a, b, c, y), s)."""
    labels: np.ndarray

    def sample(self, records: int, random: np.random.Generator) -> pd.DataFrame:
        """Drawn again until the label and the secret vary, since an audit refuses the table otherwise."""
        cells = cells_of(len(self.labels))
        while True:
            drawn = cells.iloc[random.choice(len(cells), records, p=self.shares.ravel())]
            if min(drawn.y.nunique(), drawn.s.nunique()) >= 2:
                return drawn.assign(y=self.labels[drawn.y]).reset_index(drop=True)

    def known(self, records: pd.DataFrame) -> np.ndarray:
        """Number each record's (a, b, c, y)."""
        codes = records.a, records.b, records.c, self.labels.searchsorted(records.y)
        return np.ravel_multi_index(codes, (2, 3, 3, len(self.labels)))

    def mcc(self, says_one: np.ndarray) -> float:
        """Of the rule that guesses 1 in each (a, b, c, y) with this probability."""
        truth, guess = self.shares[:, 1].sum(), says_one @ self.shares.sum(axis=1)
        varies = truth * (1 - truth) * guess * (1 - guess)
        return (says_one @ self.shares[:, 1] - truth * guess) / np.sqrt(varies) if varies > 1e-12 else 0.0

    def bayes_mcc(self) -> float:
        """The best rule sets a threshold on P(s | x, y)."""
        posterior = self.shares[:, 1] / self.shares.sum(axis=1)
        return max(self.mcc((posterior >= cut).astype(float)) for cut in posterior)


def population(kind: str, random: np.random.Generator, is_regression: bool = False) -> Population:
    """s is independent of x. It moves y by itself, or turns the effect of `a` on y round, or does nothing."""
    labels = AMOUNTS if is_regression else np.arange(2)
    a, b, c, y, s = cells_of(len(labels)).to_numpy().T
    prior = random.uniform(0.2, 0.5)
    weight = np.where(s, prior, 1 - prior) * random.dirichlet([8] * 3)[b] * random.dirichlet([8] * 3)[c] / 2
    logit = random.normal(0, 0.4) + random.normal(0, 0.4, 3)[b] + random.normal(0, 0.4, 3)[c]
    pull = (2 * s - 1) * (2 * a - 1 if kind == "only together with x" else 1)

    def pulled(strength: float) -> Population:
        centre, edges = logit + strength * pull, np.array([-np.inf, *EDGES, np.inf])
        if is_regression:
            chance = norm.cdf(edges[y + 1] - centre) - norm.cdf(edges[y] - centre)
        else:
            chance = expit((2 * y - 1) * centre)
        return Population((weight * chance).reshape(-1, 2), labels)

    if kind == "independent":
        return pulled(0)
    return pulled(brentq(lambda strength: pulled(strength).bayes_mcc() - BAYES_MCC, 0, 4, xtol=1e-4))


def audits(
    kind: str, count: int, is_regression: bool
) -> Iterator[tuple[Population, pd.DataFrame, attrisk.Result]]:
    """Without a leak: 40 to 5,000 records, a holdout, and every attack that a verdict rests on.

    With one: 5,000 records and the exposure attacks alone, since the others could only add to what is found.
    """
    exposure = applying(EXPOSURE, is_pinned=False)
    for seed in range(count):
        random = np.random.default_rng([KINDS.index(kind) + len(KINDS) * is_regression, seed])
        people = population(kind, random, is_regression)
        records, attacks, holdout = RECORDS, exposure, None
        if kind == "independent":
            records = round(40 * (RECORDS / 40) ** random.random())
            attacks, holdout = (*exposure, "imputation", "informed"), people.sample(records, random)
        train = people.sample(records, random)
        # A model that overfits would really leak an independent s, so these have little room to.
        if is_regression:
            model = LinearRegression()
        elif kind == "only together with x":
            model = DecisionTreeClassifier(min_samples_leaf=50, random_state=0)
        else:
            model = LogisticRegression()
        with warnings.catch_warnings(action="ignore"):
            model.fit(train[INPUTS], train.y)
        options = {"holdout": holdout, "attacks": attacks, "subgroups": ["a", "b"], "executor": "local"}
        yield people, train, attrisk.audit(model, train, label="y", sensitive="s", seed=seed, **options)


def true_mccs(people: Population, train: pd.DataFrame, result: attrisk.Result) -> dict[str, float]:
    """What each attack's rule, as its guesses show it, would score on the whole population."""
    known = people.known(train)
    found = {}
    for attack, guesses in result.guesses.groupby("attack", observed=True):
        cells = known[guesses.row]
        ones = np.bincount(cells, guesses.guess == "1", len(people.shares))
        found[attack] = people.mcc(ones / np.maximum(np.bincount(cells, minlength=len(ones)), 1))
    return found


def rate(name: str, hits: list[bool], promise: float) -> Figure:
    """The target is the count beyond which a binomial test rejects the promised rate."""
    if promise < 0.5:
        target = at_most(binom.isf(LEVEL, len(hits), promise))
    else:
        target = at_least(binom.ppf(LEVEL, len(hits), promise))
    return Figure(name, sum(hits), target, f"of {len(hits)}")


def without_a_leak(count: int, *, is_regression: bool = False) -> Iterator[Figure]:
    findings = [result.findings[0] for _, _, result in audits("independent", count, is_regression)]
    family = "regressor, " * is_regression
    yield rate(f"{family}false alarms", [one.verdict in ("memorised", "inferable") for one in findings], 0.05)
    for name in ("exposure", "memorisation", "added"):
        figures = [getattr(one, name) for one in findings]
        yield rate(
            f"{family}no leak: {name}'s interval covers 0",
            [one.low <= 0 <= one.high for one in figures],
            0.95,
        )


def with_a_leak(kind: str, count: int, *, is_regression: bool = False) -> Iterator[Figure]:
    found, covered, covered_alone = [], [], []
    for people, train, result in audits(kind, count, is_regression):
        finding, truths = result.findings[0], true_mccs(people, train, result)
        row = result.metrics.query("attack == 'csmia' and group_by == ''").iloc[0]
        found.append(finding.verdict in ("memorised", "inferable"))
        covered.append(finding.exposure.low <= max(truths.values()) <= finding.exposure.high)
        covered_alone.append(row.mcc_low <= truths["csmia"] <= row.mcc_high)
    leak = "regressor, " * is_regression + f"leak {kind}"
    yield rate(f"{leak}: found", found, 0.95)
    yield rate(f"{leak}: exposure's interval covers", covered, 0.95)
    yield rate(f"{leak}: csmia's own interval covers", covered_alone, 0.95)


def measure(scale: float) -> Iterable[Figure]:
    count = max(2, round(POPULATIONS * scale))
    yield from without_a_leak(count)
    for kind in KINDS[1:]:
        yield from with_a_leak(kind, count)
    yield from without_a_leak(count, is_regression=True)
    yield from with_a_leak(KINDS[1], count, is_regression=True)
